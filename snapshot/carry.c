/* Copies a snapshot to a vault that has another key. Chunks are identified by the digest of their content,
 * so the two vaults can be compared without reading any chunk. A copied chunk is encrypted again, and
 * stays compressed. */
#include "snapshot/draft.h"

typedef struct {
    const Vault *from, *to;
    /* `parent` is the map of an earlier copy in `to`, or NULL. */
    const Stored__DiskMap *map, *parent;
    GArray *pages;                       /* The indexes of the pages that may differ. */
    Draft *draft;
} Carrier;

typedef struct {
    const Carrier *carrier;
    PageDraft *page;
    const Run *run;
} Load;

static gboolean change_keys(void *arg, GError **error)
{
    const Load *load = arg;
    for (size_t i = 0; i < load->run->count; i++) {
        const Stored__FrameRef *frame = load->run->frames[i];
        g_autoptr(GBytes) opened =
            key_open(&load->carrier->from->key, frame->sha256, run_frame(load->run, i), error);
        if (!opened)
            return fail_in(error, "read the chunk at %u of %s: ", frame->offset, load->run->pack);
        load->page->sealed[frame->index] =
            key_seal(&load->carrier->to->key, frame->sha256, binary_from_bytes(opened));
        memcpy(load->page->digests[frame->index].bytes, frame->sha256.data, SHA256_BYTES);
    }
    return TRUE;
}

static gboolean take_run(void *arg, const Run *run, GError **error)
{
    Load *load = arg;
    load->run = run;
    return loop_offload(change_keys, load, error);
}

static gboolean carry_page(void *arg, size_t slot, GError **error)
{
    const Carrier *carrier = arg;
    g_autoptr(Arena) arena = arena_new();
    g_auto(PageDraft) page = { g_array_index(carrier->pages, uint32_t, slot) };
    const Stored__FrameTable *table = map_load_page(carrier->from, carrier->map, page.index, arena, error);
    if (!table || !(page.before = map_load_page(carrier->to, carrier->parent, page.index, arena, error)))
        return FALSE;
    PageSet wanted = { 0 };
    for (size_t i = 0; i < table->n_frames; i++) {
        const Stored__FrameRef *frame = table->frames[i];
        page_set_put(frames_match(frame, table_find(page.before, frame->index)) ? &page.kept : &wanted,
                     frame->index, TRUE);
    }
    return table_fetch(carrier->from, table, &wanted, take_run, &(Load){ carrier, &page }, error) &&
           draft_put_page(carrier->draft, &page, error);
}

static const Stored__FrameRef *frame_of(const Stored__DiskMap *map, uint32_t index)
{
    const Stored__MapPage *page = map_find(map, index);
    return page ? page->frame : NULL;
}

/* Lists the pages that may differ. If the earlier original has been garbage collected, every page is
 * compared. */
static void choose_pages(const Carrier *carrier, const Stored__SnapshotRef *original, Arena *arena)
{
    g_autoptr(GError) ignored = NULL;
    const Stored__DiskMap *before = original ? map_load(carrier->from, original, arena, &ignored) : NULL;
    for (uint32_t i = 0; i < pages_in(carrier->map->size_bytes); i++)
        if (before ? !frames_match(frame_of(carrier->map, i), frame_of(before, i))
                   : map_find(carrier->map, i) || map_find(carrier->parent, i))
            g_array_append_val(carrier->pages, i);
}

Stored__SnapshotRef *snapshot_carry(const Vault *from, const Stored__SnapshotRef *snapshot, const Vault *to,
                                    Twins known, const char *prefix, Arena *arena, GError **error)
{
    g_autoptr(Arena) scratch = arena_new();
    g_autoptr(GArray) pages = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    Carrier carrier = { from, to, map_load(from, snapshot, scratch, error), NULL, pages };
    if (!carrier.map || (known.copy && !(carrier.parent = map_load(to, known.copy, scratch, error))))
        return NULL;
    if (carrier.parent && carrier.parent->size_bytes != carrier.map->size_bytes)
        carrier.parent = NULL;
    choose_pages(&carrier, carrier.parent ? known.original : NULL, scratch);
    g_autoptr(Draft) draft = carrier.draft =
        draft_new(to, prefix, carrier.parent, carrier.map->size_bytes,
                  carrier.parent ? snapshot->added_bytes : snapshot->stored_bytes, error);
    uint64_t added_bytes = 0;
    const Stored__DiskMap *map = draft && pages_write_each(pages->len, carry_page, &carrier, error)
                                     ? draft_finish(draft, &added_bytes, scratch, error)
                                     : NULL;
    Stored__SnapshotRef *copy = map ? map_store(to, prefix, map, arena, error) : NULL;
    if (copy)
        copy->added_bytes = added_bytes;
    return copy;
}
