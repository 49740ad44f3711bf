#include "snapshot/draft.h"

#include "common/base/failpoint.h"
#include "proto/limits.h"

#define PACK_BYTES (16 * MIB)
#define NAME_RANDOM_BYTES 12
/* Each draft holds a partly filled pack in memory, so their number is limited. Small drafts have a limit
 * of their own, because a runner may be waiting for one. */
#define LARGE_DRAFTS_AT_ONCE 3
#define SMALL_DRAFTS_AT_ONCE 8
#define SMALL_DRAFT_BYTES (4 * MIB)

struct Draft {
    const Vault *vault;
    const char *prefix;
    uint64_t size_bytes;
    Permit *permit;
    Arena *arena;
    /* The parent's packs, followed by the new ones. Pages refer to a pack by its position here. */
    GPtrArray *packs;
    GHashTable *positions; /* The position of each pack in `packs`, by its name. */
    size_t first_new;
    Stored__MapPage **pages; /* Indexed by page number. */
    /* The content of the last pack while it is being filled, or NULL. */
    GByteArray *open_content;
};

static void add_pack(Draft *draft, Stored__Pack *pack)
{
    g_hash_table_insert(draft->positions, pack->name,
                        arena_copy(draft->arena, &draft->packs->len, sizeof(guint)));
    g_ptr_array_add(draft->packs, pack);
}

Draft *draft_new(const Vault *vault, const char *prefix, const Stored__DiskMap *parent, uint64_t size_bytes,
                 uint64_t expected_bytes, GError **error)
{
    static Semaphore large = { .limit = LARGE_DRAFTS_AT_ONCE }, small = { SMALL_DRAFTS_AT_ONCE };
    Permit *permit = semaphore_take(expected_bytes > SMALL_DRAFT_BYTES ? &large : &small);
    if (!permit) {
        coro_check(error);
        return NULL;
    }
    Draft *draft = g_new(Draft, 1);
    *draft = (Draft){ .vault = vault,
                      .prefix = prefix,
                      .size_bytes = size_bytes,
                      .permit = permit,
                      .arena = arena_new(),
                      .packs = g_ptr_array_new(),
                      .positions = g_hash_table_new(g_str_hash, g_str_equal) };
    draft->pages = arena_array(draft->arena, Stored__MapPage *, pages_in(size_bytes));
    for (size_t i = 0; parent && i < parent->n_packs; i++)
        add_pack(draft, parent->packs[i]);
    for (size_t i = 0; parent && i < parent->n_pages; i++)
        draft->pages[parent->pages[i]->frame->index] = parent->pages[i];
    draft->first_new = draft->packs->len;
    return draft;
}

void draft_free(Draft *draft)
{
    g_clear_pointer(&draft->open_content, g_byte_array_unref);
    g_hash_table_unref(draft->positions);
    g_ptr_array_unref(draft->packs);
    arena_free(draft->arena);
    semaphore_release(draft->permit);
    g_free(draft);
}

void page_draft_clear(PageDraft *page)
{
    for (size_t i = 0; i < PAGE_CHUNKS; i++)
        g_clear_pointer(&page->sealed[i], g_bytes_unref);
}

static char *new_name(const char *prefix, const char *kind, Arena *arena)
{
    g_autofree char *random = random_hex(NAME_RANDOM_BYTES);
    return arena_printf(arena, "%s%s.%s", prefix, random, kind);
}

static Stored__Pack *last_pack(const Draft *draft)
{
    return draft->packs->pdata[draft->packs->len - 1];
}

/* Appends a frame to the open pack. The result refers to the pack by its position in the draft, and points
 * to `digest`. */
static Stored__FrameRef add_frame(Draft *draft, uint32_t index, Digest *digest, GBytes *sealed)
{
    if (!draft->open_content) {
        Stored__Pack *pack = message_new(draft->arena, &stored__pack__descriptor);
        pack->name = new_name(draft->prefix, "pack", draft->arena);
        add_pack(draft, pack);
        draft->open_content = object_begin(draft->vault, "pack");
    }
    Stored__FrameRef frame = STORED__FRAME_REF__INIT;
    frame.index = index;
    frame.pack = draft->packs->len - 1;
    frame.offset = draft->open_content->len;
    frame.length = g_bytes_get_size(sealed);
    frame.sha256 = (Binary){ SHA256_BYTES, digest->bytes };
    g_byte_array_append(draft->open_content, g_bytes_get_data(sealed, NULL), frame.length);
    last_pack(draft)->size_bytes = draft->open_content->len;
    return frame;
}

/* Uploads the open pack if it has at least `least_bytes`. During the upload, other pages fill a new pack. */
static gboolean flush_pack(Draft *draft, size_t least_bytes, GError **error)
{
    if (!draft->open_content || draft->open_content->len < least_bytes)
        return TRUE;
    g_autoptr(GByteArray) content = g_steal_pointer(&draft->open_content);
    if (!store_put(draft->vault->store, last_pack(draft)->name, (Binary){ content->len, content->data },
                   error))
        return FALSE;
    failpoint("snapshot-pack-stored");
    return TRUE;
}

/* Adds the frame's size to the bytes that the page uses of its pack. Returns the pack's position in the
 * page's list. */
static uint32_t add_share(Draft *draft, Stored__MapPage *page, const Stored__FrameRef *frame)
{
    size_t position = 0;
    while (position < page->n_shares && page->shares[position]->pack != frame->pack)
        position++;
    if (position == page->n_shares) {
        Stored__Share *share = message_new(draft->arena, &stored__share__descriptor);
        share->pack = frame->pack;
        message_append(draft->arena, page, shares, share);
    }
    page->shares[position]->bytes += frame->length;
    return position;
}

static gboolean add_chunks(Draft *draft, PageDraft *page, Stored__MapPage *listed, Stored__FrameTable *table,
                           Arena *arena, GError **error)
{
    for (uint32_t i = 0; i < PAGE_CHUNKS; i++) {
        const Stored__FrameRef *old = page_set_has(&page->kept, i) ? table_find(page->before, i) : NULL;
        if (!page->sealed[i] && !old)
            continue;
        Stored__FrameRef frame =
            page->sealed[i] ? add_frame(draft, i, &page->digests[i], page->sealed[i]) : *old;
        if (!page->sealed[i]) {
            const guint *position = g_hash_table_lookup(draft->positions, page->before->packs[frame.pack]);
            if (!position)
                return fail(error, ERR_DAMAGED, "page %u names a pack that its map lacks", page->index);
            frame.pack = *position;
        }
        g_clear_pointer(&page->sealed[i], g_bytes_unref);
        const Stored__Pack *pack = draft->packs->pdata[frame.pack];
        frame.pack = add_share(draft, listed, &frame);
        if (frame.pack == table->n_packs)
            message_append(arena, table, packs, pack->name);
        message_append(arena, table, frames, arena_copy(arena, &frame, sizeof frame));
    }
    return TRUE;
}

gboolean draft_put_page(Draft *draft, PageDraft *page, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Stored__MapPage *listed = message_new(draft->arena, &stored__map_page__descriptor);
    Stored__FrameTable table = STORED__FRAME_TABLE__INIT;
    if (!add_chunks(draft, page, listed, &table, arena, error))
        return FALSE;
    draft->pages[page->index] = table.n_frames ? listed : NULL;
    if (!table.n_frames)
        return TRUE;

    g_autoptr(GBytes) encoded = message_encode(&table);
    Binary content = binary_from_bytes(encoded);
    Digest *digest = arena_alloc(draft->arena, sizeof *digest);
    *digest = digest_of(content.data, content.len);
    g_autoptr(GBytes) sealed =
        frame_seal(&draft->vault->key, (Binary){ SHA256_BYTES, digest->bytes }, content);
    Stored__FrameRef frame = add_frame(draft, page->index, digest, sealed);
    add_share(draft, listed, &frame);
    listed->frame = arena_copy(draft->arena, &frame, sizeof frame);
    listed->chunks = table.n_frames;
    return flush_pack(draft, PACK_BYTES, error);
}

/* Translates a pack's position in the draft to its position in the map, which lists only the packs still
 * in use. `numbers` caches those positions, plus one. */
static uint32_t renumber(const Draft *draft, uint32_t position, uint32_t *numbers, Stored__DiskMap *map,
                         Arena *arena)
{
    if (!numbers[position]) {
        message_append(arena, map, packs, message_clone(arena, draft->packs->pdata[position]));
        numbers[position] = map->n_packs;
    }
    return numbers[position] - 1;
}

Stored__DiskMap *draft_finish(Draft *draft, uint64_t *added_bytes, Arena *arena, GError **error)
{
    if (!flush_pack(draft, 0, error))
        return NULL;
    for (size_t i = draft->first_new; i < draft->packs->len; i++)
        *added_bytes += ((const Stored__Pack *)draft->packs->pdata[i])->size_bytes;

    Stored__DiskMap *map = message_new(arena, &stored__disk_map__descriptor);
    map->size_bytes = draft->size_bytes;
    map->chunk_bytes = CHUNK_BYTES;
    map->chunks_per_page = PAGE_CHUNKS;
    uint32_t *numbers = arena_array(draft->arena, uint32_t, draft->packs->len);
    for (size_t i = 0; i < pages_in(draft->size_bytes); i++) {
        Stored__MapPage *page = draft->pages[i] ? message_clone(arena, draft->pages[i]) : NULL;
        if (!page)
            continue;
        page->frame->pack = renumber(draft, page->frame->pack, numbers, map, arena);
        for (size_t k = 0; k < page->n_shares; k++)
            page->shares[k]->pack = renumber(draft, page->shares[k]->pack, numbers, map, arena);
        message_append(arena, map, pages, page);
    }
    return map;
}

Stored__SnapshotRef *map_store(const Vault *vault, const char *prefix, const Stored__DiskMap *map,
                               Arena *arena, GError **error)
{
    g_autoptr(GBytes) encoded = message_encode(map);
    Binary content = binary_from_bytes(encoded);
    Digest digest = digest_of(content.data, content.len);
    Stored__SnapshotRef *snapshot = message_new(arena, &stored__snapshot_ref__descriptor);
    snapshot->map = new_name(prefix, "map", arena);
    snapshot->map_sha256 = (Binary){ SHA256_BYTES, arena_copy(arena, digest.bytes, SHA256_BYTES) };
    for (size_t i = 0; i < map->n_packs; i++)
        snapshot->stored_bytes += map->packs[i]->size_bytes;
    for (size_t i = 0; i < map->n_pages; i++)
        snapshot->data_bytes += map->pages[i]->chunks * CHUNK_BYTES;
    return object_put(vault, "map", snapshot->map, content, error) ? snapshot : NULL;
}
