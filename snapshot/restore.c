#include <fcntl.h>
#include <unistd.h>

#include "common/base/failpoint.h"
#include "common/base/file.h"
#include "snapshot/disk_file.h"
#include "snapshot/map.h"

typedef struct {
    const Vault *vault;
    int disk_file;
    const Stored__DiskMap *map;
    /* If not NULL, the disk file equals this map except for the chunks in `dirty`. */
    const Stored__DiskMap *base;
    const ChunkSet *dirty;
    ChunkSet *data; /* The chunks of the disk file that are not holes. */
    GArray *pages;  /* The indexes of the pages that may differ. */
} Restorer;

typedef struct {
    const Restorer *restorer;
    uint32_t index;
    const Stored__FrameTable *table;
    PageSet wanted; /* The chunks that may differ. */
    const Run *run;
} Page;

static gboolean compare_chunk(void *arg, uint32_t chunk, const uint8_t *data, GError **error)
{
    Page *page = arg;
    const Stored__FrameRef *frame = table_find(page->table, chunk);
    if (!frame)
        return fallocate(page->restorer->disk_file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                         disk_file_offset(page->index, chunk), CHUNK_BYTES) == 0 ||
               fail_errno(error, "clear part of the disk file");
    Digest digest = digest_of(data, CHUNK_BYTES);
    page_set_put(&page->wanted, chunk, !digest_equals(&digest, frame->sha256));
    return TRUE;
}

static gboolean compare_chunks(void *arg, GError **error)
{
    Page *page = arg;
    PageSet present = page->restorer->data->pages[page->index];
    for (size_t i = 0; i < PAGE_WORDS; i++)
        present.words[i] &= page->wanted.words[i];
    return disk_file_scan_page(page->restorer->disk_file, page->index, &present, compare_chunk, page, error);
}

/* Writes the chunks of a run to the disk file. Adjacent chunks go in one write. */
static gboolean write_run(void *arg, GError **error)
{
    const Page *page = arg;
    const Run *run = page->run;
    g_autoptr(DiskFileBuffer) buffer = disk_file_buffer();
    for (size_t i = 0, held = 0; i < run->count; i++) {
        g_autoptr(GBytes) chunk = run_open_chunk(run, i, &page->restorer->vault->key, error);
        if (!chunk)
            return FALSE;
        memcpy(buffer + held++ * CHUNK_BYTES, g_bytes_get_data(chunk, NULL), CHUNK_BYTES);
        uint32_t next = run->frames[i]->index + 1;
        if (held < RUN_CHUNKS && i + 1 < run->count && run->frames[i + 1]->index == next)
            continue;
        if (!fd_pwrite_all(page->restorer->disk_file, buffer, held * CHUNK_BYTES,
                           disk_file_offset(page->index, next - held)))
            return fail_errno(error, "write the disk file");
        held = 0;
    }
    return TRUE;
}

static gboolean take_run(void *page, const Run *run, GError **error)
{
    ((Page *)page)->run = run;
    if (!loop_offload(write_run, page, error))
        return FALSE;
    failpoint("restore-written");
    return TRUE;
}

/* Returns the chunks of a page that may differ. The base is only a hint, and may have been garbage
 * collected. */
static PageSet find_differences(const Page *page, Arena *arena)
{
    const Restorer *restorer = page->restorer;
    g_autoptr(GError) ignored = NULL;
    const Stored__FrameTable *base =
        restorer->base ? map_load_page(restorer->vault, restorer->base, page->index, arena, &ignored) : NULL;
    PageSet different = chunks_of_page(base ? restorer->dirty : NULL, page->index);
    for (uint32_t i = 0; base && i < PAGE_CHUNKS; i++)
        if (!frames_match(table_find(base, i), table_find(page->table, i)))
            page_set_put(&different, i, TRUE);
    return different;
}

static gboolean restore_page(void *arg, size_t slot, GError **error)
{
    const Restorer *restorer = arg;
    g_autoptr(Arena) arena = arena_new();
    Page page = { .restorer = restorer, .index = g_array_index(restorer->pages, uint32_t, slot) };
    if (!(page.table = map_load_page(restorer->vault, restorer->map, page.index, arena, error)))
        return FALSE;
    page.wanted = find_differences(&page, arena);
    return loop_offload(compare_chunks, &page, error) &&
           table_fetch(restorer->vault, page.table, &page.wanted, take_run, &page, error);
}

static gboolean may_differ(const Restorer *restorer, uint32_t index)
{
    const Stored__MapPage *wanted = map_find(restorer->map, index), *had = map_find(restorer->base, index);
    PageSet dirty = chunks_of_page(restorer->dirty, index);
    if (!wanted)
        return page_set_count(&restorer->data->pages[index]) > 0;
    return !had || page_set_count(&dirty) || !frames_match(wanted->frame, had->frame);
}

static gboolean prepare(void *arg, GError **error)
{
    Restorer *restorer = arg;
    if (ftruncate(restorer->disk_file, (off_t)restorer->map->size_bytes) < 0)
        return fail_errno(error, "size the disk file");
    if (!(restorer->data = disk_file_find_data(restorer->disk_file, NULL, &(uint64_t){ 0 }, error)))
        return FALSE;
    for (uint32_t i = 0; i < restorer->data->page_count; i++)
        if (may_differ(restorer, i))
            g_array_append_val(restorer->pages, i);
    return TRUE;
}

static gboolean finish(void *arg, GError **error)
{
    const Restorer *restorer = arg;
    return fdatasync(restorer->disk_file) == 0 || fail_errno(error, "sync the disk file");
}

gboolean snapshot_restore(const Vault *vault, const Stored__SnapshotRef *snapshot, int disk_file,
                          DiskBaseline baseline, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GArray) pages = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    Restorer restorer = { .vault = vault,
                          .disk_file = disk_file,
                          .map = map_load(vault, snapshot, arena, error),
                          .base = NULL,
                          .dirty = baseline.dirty,
                          .data = NULL,
                          .pages = pages };
    g_autoptr(GError) ignored = NULL;
    if (restorer.map && baseline.base && baseline.dirty)
        restorer.base = map_load(vault, baseline.base, arena, &ignored);
    gboolean ok = restorer.map && loop_offload(prepare, &restorer, error) &&
                  pages_read_each(pages->len, restore_page, &restorer, error) &&
                  loop_offload(finish, &restorer, error);
    g_free(restorer.data);
    return ok;
}
