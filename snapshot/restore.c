#include <fcntl.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/loop/sync.h"
#include "snapshot/image.h"

typedef struct {
    const Vault *vault;
    int image;
    const Stored__DiskMap *map;
    GArray *pages; /* Those with data in the image or in the map. */
} Restorer;

typedef struct {
    const Restorer *restorer;
    uint32_t index;
    const Stored__FrameTable *table;
    gboolean present[PAGE_CHUNKS];
    /* A run of the table's frames that lie end to end in one pack, and their bytes. */
    size_t first, end;
    Binary run;
} Page;

static gboolean compare_chunk(void *arg, uint32_t chunk, const uint8_t *data, GError **error)
{
    Page *page = arg;
    const Stored__FrameRef *frame = table_find(page->table, chunk);
    if (!frame)
        return fallocate(page->restorer->image, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                         image_offset(page->index, chunk), CHUNK_BYTES) == 0 ||
               fail_errno(error, "clear part of the disk image");
    Digest digest = digest_of(data, CHUNK_BYTES);
    page->present[chunk] = digest_equals(&digest, frame->sha256);
    return TRUE;
}

static gboolean compare_chunks(void *arg, GError **error)
{
    Page *page = arg;
    return image_scan_page(page->restorer->image, page->index, compare_chunk, page, error);
}

static gboolean write_run(void *arg, GError **error)
{
    const Page *page = arg;
    uint8_t *at = page->run.data;
    for (size_t i = page->first; i < page->end; i++) {
        const Stored__FrameRef *frame = page->table->frames[i];
        g_autoptr(GBytes) chunk = frame_open(&page->restorer->vault->key, frame->sha256,
                                             (Binary){ frame->length, at }, CHUNK_BYTES, error);
        if (!chunk)
            return fail_in(error, "read chunk %u from %s: ", page->index * PAGE_CHUNKS + frame->index,
                           page->table->packs[frame->pack]);
        if (!fd_pwrite_all(page->restorer->image, g_bytes_get_data(chunk, NULL), g_bytes_get_size(chunk),
                           image_offset(page->index, frame->index)))
            return fail_errno(error, "write the disk image");
        at += frame->length;
    }
    /* The disk starts on this run while the next is fetched, which shortens the final sync. */
    sync_file_range(page->restorer->image, image_offset(page->index, 0), PAGE_SPAN_BYTES,
                    SYNC_FILE_RANGE_WRITE);
    return TRUE;
}

/* Sets page->end, and returns the length of the run. */
static size_t extend_run(Page *page)
{
    const Stored__FrameRef *first = page->table->frames[page->first];
    size_t length = 0;
    for (page->end = page->first; page->end < page->table->n_frames; page->end++) {
        const Stored__FrameRef *frame = page->table->frames[page->end];
        if (page->present[frame->index] || frame->pack != first->pack ||
            frame->offset != first->offset + length)
            break;
        length += frame->length;
    }
    return length;
}

static gboolean restore_page(void *arg, size_t slot, GError **error)
{
    const Restorer *restorer = arg;
    g_autoptr(Arena) arena = arena_new();
    Page page = { restorer, g_array_index(restorer->pages, uint32_t, slot) };
    page.table = map_load_page(restorer->vault, restorer->map, page.index, arena, error);
    if (!page.table || !loop_offload(compare_chunks, &page, error))
        return FALSE;
    while (page.first < page.table->n_frames) {
        size_t length = extend_run(&page);
        if (length) {
            g_autoptr(GBytes) run =
                table_fetch(restorer->vault, page.table, page.table->frames[page.first], length, error);
            if (!run)
                return FALSE;
            page.run = binary_from_bytes(run);
            if (!loop_offload(write_run, &page, error))
                return FALSE;
        }
        page.first = MAX(page.end, page.first + 1);
    }
    return TRUE;
}

static gboolean prepare(void *arg, GError **error)
{
    const Restorer *restorer = arg;
    const Stored__FrameTable *mapped = restorer->map->pages;
    g_autoptr(GArray) local = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    if (ftruncate(restorer->image, (off_t)restorer->map->size_bytes) < 0)
        return fail_errno(error, "size the disk image");
    if (!image_list_pages(restorer->image, local, error))
        return FALSE;
    for (size_t i = 0; i < mapped->n_frames; i++)
        g_array_append_val(restorer->pages, mapped->frames[i]->index);
    for (guint i = 0; i < local->len; i++)
        if (!table_find(mapped, g_array_index(local, uint32_t, i)))
            g_array_append_val(restorer->pages, g_array_index(local, uint32_t, i));
    return TRUE;
}

static gboolean finish(void *arg, GError **error)
{
    const Restorer *restorer = arg;
    return fdatasync(restorer->image) == 0 || fail_errno(error, "sync the disk image");
}

gboolean snapshot_restore(const Vault *vault, const Stored__SnapshotRef *snapshot, int image, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GArray) pages = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    Restorer restorer = { vault, image, map_load(vault, snapshot, arena, error), pages };
    return restorer.map && loop_offload(prepare, &restorer, error) &&
           parallel_for(pages->len, PARALLEL_PAGES, restore_page, &restorer, error) &&
           loop_offload(finish, &restorer, error);
}
