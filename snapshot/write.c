#include "snapshot/disk_file.h"
#include "snapshot/draft.h"

typedef struct {
    const Vault *vault;
    int disk_file;
    const ChunkSet *dirty;
    const Stored__DiskMap *parent; /* NULL if there is no usable base. */
    uint64_t size_bytes;
    ChunkSet *data; /* The dirty chunks that are not holes. */
    GArray *pages;  /* The indexes of the pages that may have changed. */
    Draft *draft;
} Writer;

typedef struct {
    const Writer *writer;
    PageDraft *draft;
    gboolean has_new;
} Page;

static gboolean seal_chunk(void *arg, uint32_t index, const uint8_t *data, GError **error)
{
    Page *page = arg;
    PageDraft *draft = page->draft;
    Digest *digest = &draft->digests[index];
    *digest = digest_of(data, CHUNK_BYTES);
    const Stored__FrameRef *old = table_find(draft->before, index);
    if (old && digest_equals(digest, old->sha256)) {
        page_set_put(&draft->kept, index, TRUE);
    } else {
        draft->sealed[index] = frame_seal(&page->writer->vault->key, (Binary){ SHA256_BYTES, digest->bytes },
                                          (Binary){ CHUNK_BYTES, (uint8_t *)data });
        page->has_new = TRUE;
    }
    return TRUE;
}

static gboolean seal_chunks(void *arg, GError **error)
{
    Page *page = arg;
    uint32_t index = page->draft->index;
    return disk_file_scan_page(page->writer->disk_file, index, &page->writer->data->pages[index], seal_chunk,
                               page, error);
}

/* Passes `cause` on as the error, unless it is damage in the base and every chunk is being read anyway. */
static gboolean tolerate_damage(const Writer *writer, const GError *cause, GError **error)
{
    return !cause || (error_is(cause, ERR_DAMAGED) && !writer->dirty) || fail_with(error, cause);
}

static gboolean keeps_all(const PageDraft *page)
{
    for (size_t i = 0; i < page->before->n_frames; i++)
        if (!page_set_has(&page->kept, page->before->frames[i]->index))
            return FALSE;
    return TRUE;
}

static gboolean write_page(void *arg, size_t slot, GError **error)
{
    static const Stored__FrameTable nothing = STORED__FRAME_TABLE__INIT;
    const Writer *writer = arg;
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) cause = NULL;
    g_auto(PageDraft) draft = { .index = g_array_index(writer->pages, uint32_t, slot) };
    draft.before = map_load_page(writer->vault, writer->parent, draft.index, arena, &cause);
    draft.before = draft.before ? draft.before : &nothing;
    PageSet dirty = chunks_of_page(writer->dirty, draft.index);
    for (size_t i = 0; i < PAGE_WORDS; i++)
        draft.kept.words[i] = ~dirty.words[i];

    Page page = { .writer = writer, .draft = &draft };
    if (!tolerate_damage(writer, cause, error) || !loop_offload(seal_chunks, &page, error))
        return FALSE;
    return (!cause && !page.has_new && keeps_all(&draft)) || draft_put_page(writer->draft, &draft, error);
}

static gboolean find_data(void *arg, GError **error)
{
    Writer *writer = arg;
    return (writer->data =
                disk_file_find_data(writer->disk_file, writer->dirty, &writer->size_bytes, error)) != NULL;
}

static const Stored__DiskMap *write_pages(Writer *writer, const char *prefix, uint64_t *added_bytes,
                                          Arena *arena, GError **error)
{
    if (!loop_offload(find_data, writer, error))
        return NULL;
    g_autofree ChunkSet *data = writer->data;
    g_assert(writer->size_bytes % CHUNK_BYTES == 0);
    if (writer->parent && writer->parent->size_bytes != writer->size_bytes) {
        error_set(error, ERR_PRECONDITION, "the disk file and its last snapshot differ in size");
        return NULL;
    }
    g_autoptr(GArray) pages = writer->pages = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    for (uint32_t i = 0; i < data->page_count; i++) {
        PageSet dirty = chunks_of_page(writer->dirty, i);
        if (page_set_count(&data->pages[i]) || (page_set_count(&dirty) && map_find(writer->parent, i)))
            g_array_append_val(pages, i);
    }
    g_autoptr(Draft) draft = writer->draft = draft_new(
        writer->vault, prefix, writer->parent, writer->size_bytes, chunks_count(data) * CHUNK_BYTES, error);
    return draft && pages_write_each(pages->len, write_page, writer, error)
               ? draft_finish(draft, added_bytes, arena, error)
               : NULL;
}

Stored__SnapshotRef *snapshot_write(const Vault *vault, int disk_file, DiskBaseline baseline,
                                    const char *prefix, Arena *arena, GError **error)
{
    g_autoptr(Arena) scratch = arena_new();
    g_autoptr(GError) cause = NULL;
    Writer writer = { .vault = vault,
                      .disk_file = disk_file,
                      .dirty = baseline.base ? baseline.dirty : NULL,
                      .parent = baseline.base ? map_load(vault, baseline.base, scratch, &cause) : NULL };
    uint64_t added_bytes = 0;
    const Stored__DiskMap *map = tolerate_damage(&writer, cause, error)
                                     ? write_pages(&writer, prefix, &added_bytes, scratch, error)
                                     : NULL;
    if (map)
        map = map_compact(vault, prefix, map, &added_bytes, scratch, error);
    Stored__SnapshotRef *snapshot = map ? map_store(vault, prefix, map, arena, error) : NULL;
    if (snapshot)
        snapshot->added_bytes = added_bytes;
    return snapshot;
}
