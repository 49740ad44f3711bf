/* Compaction moves the live frames out of packs that are mostly dead. A frame's encryption does not depend
 * on its position, so frames are copied from pack to pack unchanged. */
#include "proto/limits.h"
#include "snapshot/draft.h"

/* A smaller pack is counted as this large, because each pack costs every restore a request. */
#define LEAST_PACK_BYTES (256 * KIB)
/* Packs are rewritten only if that frees at least this many bytes, and at least this fraction of the live
 * bytes. */
#define LEAST_GAIN_BYTES (8 * MIB)
#define LEAST_GAIN_DIVISOR 8

typedef struct {
    const Vault *vault;
    const Stored__DiskMap *map;
    GHashTable *packs_to_empty; /* The names of the packs to empty. */
    GArray *pages;              /* The indexes of the pages that use such a pack. */
    Draft *draft;
    gboolean is_strict; /* If set, a damaged page is an error and is not skipped. */
} Compaction;

/* Chooses the packs that are less than half live. Returns whether rewriting them frees enough. */
static gboolean choose_packs(const Stored__DiskMap *map, GHashTable *packs_to_empty, uint64_t *moved_bytes)
{
    g_autofree uint64_t *live = g_new0(uint64_t, map->n_packs);
    for (size_t i = 0; i < map->n_pages; i++)
        for (size_t k = 0; k < map->pages[i]->n_shares; k++)
            live[map->pages[i]->shares[k]->pack] += map->pages[i]->shares[k]->bytes;
    uint64_t gain = 0, all_live = 0;
    for (size_t i = 0; i < map->n_packs; i++) {
        uint64_t cost = MAX(map->packs[i]->size_bytes, LEAST_PACK_BYTES);
        all_live += live[i];
        if (2 * live[i] < cost) {
            g_hash_table_add(packs_to_empty, map->packs[i]->name);
            *moved_bytes += live[i];
            gain += cost - live[i];
        }
    }
    return gain >= MAX(LEAST_GAIN_BYTES, all_live / LEAST_GAIN_DIVISOR);
}

static gboolean uses_pack_to_empty(const Compaction *compaction, const Stored__MapPage *page)
{
    for (size_t i = 0; i < page->n_shares; i++)
        if (g_hash_table_contains(compaction->packs_to_empty,
                                  compaction->map->packs[page->shares[i]->pack]->name))
            return TRUE;
    return FALSE;
}

static gboolean take_frames(void *arg, const Run *run, GError **error)
{
    PageDraft *page = arg;
    for (size_t i = 0; i < run->count; i++) {
        const Stored__FrameRef *frame = run->frames[i];
        page->sealed[frame->index] = g_bytes_new(run_frame(run, i).data, frame->length);
        memcpy(page->digests[frame->index].bytes, frame->sha256.data, SHA256_BYTES);
    }
    return TRUE;
}

/* Unless the compaction is strict, a damaged page stays as it is, for `torpor store check` to report. */
static gboolean move_page(void *arg, size_t slot, GError **error)
{
    const Compaction *compaction = arg;
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) cause = NULL;
    uint32_t index = g_array_index(compaction->pages, uint32_t, slot);
    const Stored__FrameTable *table = map_load_page(compaction->vault, compaction->map, index, arena, &cause);
    g_auto(PageDraft) page = { .index = index, .before = table, .kept = chunks_of_page(NULL, index) };
    PageSet moving = { 0 };
    for (size_t i = 0; table && i < table->n_frames; i++)
        page_set_put(&moving, table->frames[i]->index,
                     g_hash_table_contains(compaction->packs_to_empty, table->packs[table->frames[i]->pack]));
    if (table && table_fetch(compaction->vault, table, &moving, take_frames, &page, &cause))
        return draft_put_page(compaction->draft, &page, error);
    return (error_is(cause, ERR_DAMAGED) && !compaction->is_strict) || fail_with(error, cause);
}

static const Stored__DiskMap *move_packs(Compaction compaction, const char *prefix, uint64_t moved_bytes,
                                         uint64_t *added_bytes, Arena *arena, GError **error)
{
    const Stored__DiskMap *map = compaction.map;
    g_autoptr(GArray) pages = compaction.pages = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    g_autoptr(Draft) draft = compaction.draft =
        draft_new(compaction.vault, prefix, map, map->size_bytes, moved_bytes, error);
    for (size_t i = 0; i < map->n_pages; i++)
        if (uses_pack_to_empty(&compaction, map->pages[i]))
            g_array_append_val(pages, map->pages[i]->frame->index);
    return draft && pages_write_each(pages->len, move_page, &compaction, error)
               ? draft_finish(draft, added_bytes, arena, error)
               : NULL;
}

const Stored__DiskMap *map_compact(const Vault *vault, const char *prefix, const Stored__DiskMap *map,
                                   uint64_t *added_bytes, Arena *arena, GError **error)
{
    g_autoptr(GHashTable) packs_to_empty = g_hash_table_new(g_str_hash, g_str_equal);
    uint64_t moved_bytes = 0;
    return choose_packs(map, packs_to_empty, &moved_bytes)
               ? move_packs((Compaction){ .vault = vault, .map = map, .packs_to_empty = packs_to_empty },
                            prefix, moved_bytes, added_bytes, arena, error)
               : map;
}

Stored__SnapshotRef *snapshot_copy(const Vault *vault, const Stored__SnapshotRef *snapshot,
                                   const char *prefix, Arena *arena, GError **error)
{
    g_autoptr(Arena) scratch = arena_new();
    g_autoptr(GHashTable) packs_to_empty = g_hash_table_new(g_str_hash, g_str_equal);
    const Stored__DiskMap *map = map_load(vault, snapshot, scratch, error);
    for (size_t i = 0; map && i < map->n_packs; i++)
        g_hash_table_add(packs_to_empty, map->packs[i]->name);
    if (map)
        map = move_packs(
            (Compaction){ .vault = vault, .map = map, .packs_to_empty = packs_to_empty, .is_strict = TRUE },
            prefix, snapshot->stored_bytes, &(uint64_t){ 0 }, scratch, error);
    return map ? map_store(vault, prefix, map, arena, error) : NULL;
}
