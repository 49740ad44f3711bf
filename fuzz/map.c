/* A snapshot's map and a page's table of frames, both sealed here. What is accepted can be searched, and each
 * of its frames is fetched once and lies within the bytes that come with it. An input is the size of the map
 * in one byte, the map, and the table that its first page is to have. */
#include "snapshot/map.h"

#include "fuzz/fuzz.h"
#include "fuzz/vault.h"

#define PACK_BYTES ((size_t)4 << 20)

/* Stores a pack that begins with a chunk of zeros, sealed under a digest of zeros. */
static void put_chunks(void)
{
    g_autofree uint8_t *pack = g_malloc0(PACK_BYTES);
    g_autoptr(GBytes) frame =
        frame_seal(&fuzz_vault()->key, (Binary){ SHA256_BYTES, pack }, (Binary){ CHUNK_BYTES, pack });
    memcpy(pack, g_bytes_get_data(frame, NULL), g_bytes_get_size(frame));
    g_autoptr(GError) error = NULL;
    store_put(fuzz_vault()->store, "chunks", (Binary){ PACK_BYTES, pack }, &error);
    g_assert_no_error(error);
}

static gboolean take_run(void *arg, const Run *run, GError **error)
{
    PageSet *fetched = arg;
    for (size_t i = 0; i < run->count; i++) {
        Binary frame = run_frame(run, i);
        g_assert(frame.data >= run->bytes.data && frame.data + frame.len <= run->bytes.data + run->bytes.len);
        g_assert(!page_set_has(fetched, run->frames[i]->index));
        page_set_put(fetched, run->frames[i]->index, TRUE);
    }
    g_autoptr(GError) ignored = NULL;
    g_autoptr(GBytes) chunk = run_open_chunk(run, 0, &fuzz_vault()->key, &ignored);
    g_assert(!chunk || g_bytes_get_size(chunk) == CHUNK_BYTES);
    return TRUE;
}

static void check_table(const Stored__DiskMap *map, uint32_t page, const Stored__FrameTable *table)
{
    for (size_t i = 0; i < table->n_frames; i++) {
        const Stored__FrameRef *frame = table->frames[i];
        g_assert(table_find(table, frame->index) == frame && frames_match(frame, frame));
        g_assert(page * PAGE_SPAN_BYTES + (frame->index + 1ULL) * CHUNK_BYTES <= map->size_bytes);
    }
    g_autoptr(GError) error = NULL;
    PageSet all = chunks_of_page(NULL, page), fetched = { 0 };
    gboolean ok = table_fetch(fuzz_vault(), table, &all, take_run, &fetched, &error);
    g_assert(ok ? page_set_count(&fetched) == table->n_frames : error != NULL);
}

/* Points the map's first page at the table. */
static void load_first_page(Stored__DiskMap *map, Binary content, Arena *arena)
{
    Stored__FrameRef *frame = map->pages[0]->frame;
    g_autoptr(GBytes) sealed = frame_seal(&fuzz_vault()->key, frame->sha256, content);
    g_autoptr(GError) error = NULL;
    store_put(fuzz_vault()->store, map->packs[frame->pack]->name = "page", binary_from_bytes(sealed), &error);
    g_assert_no_error(error);
    frame->offset = 0;
    frame->length = g_bytes_get_size(sealed);
    const Stored__FrameTable *table = map_load_page(fuzz_vault(), map, frame->index, arena, &error);
    g_assert(table || error_is(error, ERR_DAMAGED));
    if (table)
        check_table(map, frame->index, table);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static gboolean has_chunks;
    if (!has_chunks)
        put_chunks();
    has_chunks = TRUE;
    if (!size)
        return 0;
    Binary rest = { size - 1, (uint8_t *)data + 1 }, content = fuzz_take(&rest, data[0]);
    fuzz_put("map", "map", content);
    Digest digest = digest_of(content.data, content.len);
    Stored__SnapshotRef snapshot = { .map = "map", .map_sha256 = { SHA256_BYTES, digest.bytes } };
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) error = NULL;
    Stored__DiskMap *map = map_load(fuzz_vault(), &snapshot, arena, &error);
    g_assert(map || error_is(error, ERR_DAMAGED));
    for (size_t i = 0; map && i < map->n_pages; i++)
        g_assert(map_find(map, map->pages[i]->frame->index) == map->pages[i]);
    if (map && map->n_pages)
        load_first_page(map, rest, arena);
    return 0;
}
