#include "snapshot/map.h"

#include <zstd.h>

#include "proto/limits.h"

#define MAP_LIMIT_BYTES (64 * MIB)
#define RUN_BYTES (2 * MIB)
/* Fetching this many unwanted bytes is cheaper than making another request. */
#define GAP_BYTES (128 * KIB)
#define PAGES_READ_AT_ONCE 12
#define PAGES_WRITTEN_AT_ONCE 4

static gboolean frame_fits(const Stored__FrameRef *frame, const Stored__FrameRef *previous, uint64_t slots,
                           size_t packs)
{
    return frame && frame->index < slots && (!previous || frame->index > previous->index) &&
           frame->pack < packs && frame->sha256.len == SHA256_BYTES && frame->length &&
           frame->length <= ZSTD_compressBound(PAGE_LIMIT_BYTES) + SEAL_OVERHEAD_BYTES;
}

static gboolean check_table(const Stored__FrameTable *table, uint64_t slots, GError **error)
{
    for (size_t i = 0; i < table->n_frames; i++)
        if (!frame_fits(table->frames[i], i ? table->frames[i - 1] : NULL, slots, table->n_packs))
            return fail(error, ERR_DAMAGED, "damaged: entry %zu of its table is out of bounds", i);
    return TRUE;
}

static void *decode(Arena *arena, const MessageType *type, GBytes *content, GError **error)
{
    Binary encoded = binary_from_bytes(content);
    void *message = message_decode(arena, type, encoded.data, encoded.len, error);
    error_recode(error, ERR_DAMAGED);
    return message;
}

static gboolean check_map(const Stored__DiskMap *map, GError **error)
{
    if (map->chunk_bytes != CHUNK_BYTES || map->chunks_per_page != PAGE_CHUNKS ||
        map->size_bytes > LIMIT_DISK_BYTES || map->size_bytes % CHUNK_BYTES)
        return fail(error, ERR_DAMAGED, "damaged: it has the wrong geometry");
    for (size_t i = 0; i < map->n_pages; i++) {
        const Stored__MapPage *page = map->pages[i];
        gboolean fits = frame_fits(page->frame, i ? map->pages[i - 1]->frame : NULL,
                                   pages_in(map->size_bytes), map->n_packs);
        for (size_t k = 0; k < page->n_shares; k++)
            fits &= page->shares[k]->pack < map->n_packs;
        if (!fits)
            return fail(error, ERR_DAMAGED, "damaged: page %zu of its list is out of bounds", i);
    }
    return TRUE;
}

Stored__DiskMap *map_load(const Vault *vault, const Stored__SnapshotRef *snapshot, Arena *arena,
                          GError **error)
{
    g_autoptr(GBytes) content = object_get(vault, "map", snapshot->map, MAP_LIMIT_BYTES, error);
    if (!content)
        return NULL;
    Digest digest = digest_of(g_bytes_get_data(content, NULL), g_bytes_get_size(content));
    if (digest_equals(&digest, snapshot->map_sha256)) {
        Stored__DiskMap *map = decode(arena, &stored__disk_map__descriptor, content, error);
        if (map && check_map(map, error))
            return map;
    } else {
        error_set(error, ERR_DAMAGED, "damaged: it is not the map that was committed");
    }
    g_prefix_error(error, "read %s: ", snapshot->map);
    return NULL;
}

static int compare_numbers(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int compare_with_page(const void *index, const void *slot)
{
    return compare_numbers(*(const uint32_t *)index, (*(Stored__MapPage *const *)slot)->frame->index);
}

static int compare_with_frame(const void *index, const void *slot)
{
    return compare_numbers(*(const uint32_t *)index, (*(Stored__FrameRef *const *)slot)->index);
}

static const void *find(uint32_t index, const void *items, size_t count, GCompareFunc compare)
{
    const void *const *slot = count ? bsearch(&index, items, count, sizeof(void *), compare) : NULL;
    return slot ? *slot : NULL;
}

const Stored__MapPage *map_find(const Stored__DiskMap *map, uint32_t index)
{
    return map ? find(index, map->pages, map->n_pages, compare_with_page) : NULL;
}

const Stored__FrameRef *table_find(const Stored__FrameTable *table, uint32_t index)
{
    return find(index, table->frames, table->n_frames, compare_with_frame);
}

gboolean frames_match(const Stored__FrameRef *a, const Stored__FrameRef *b)
{
    return a && b ? memcmp(a->sha256.data, b->sha256.data, SHA256_BYTES) == 0 : a == b;
}

static GBytes *fetch(const Vault *vault, const char *pack, size_t offset, size_t length, GError **error)
{
    GBytes *data = store_get_range(vault->store, pack, offset, length, error);
    if (error_is(*error, ERR_NOT_FOUND))
        error_recode(error, ERR_DAMAGED);
    return data;
}

Stored__FrameTable *map_load_page(const Vault *vault, const Stored__DiskMap *map, uint32_t index,
                                  Arena *arena, GError **error)
{
    const Stored__MapPage *listed = map_find(map, index);
    if (!listed)
        return message_new(arena, &stored__frame_table__descriptor);
    const Stored__FrameRef *frame = listed->frame;
    const char *pack = map->packs[frame->pack]->name;
    g_autoptr(GBytes) sealed = fetch(vault, pack, frame->offset, frame->length, error);
    if (!sealed)
        return NULL;
    g_autoptr(GBytes) content =
        frame_open(&vault->key, frame->sha256, binary_from_bytes(sealed), PAGE_LIMIT_BYTES, error);
    Stored__FrameTable *page =
        content ? decode(arena, &stored__frame_table__descriptor, content, error) : NULL;
    if (page &&
        check_table(page, MIN(PAGE_CHUNKS, (map->size_bytes - index * PAGE_SPAN_BYTES) / CHUNK_BYTES), error))
        return page;
    g_prefix_error(error, "read map page %u from %s: ", index, pack);
    return NULL;
}

Binary run_frame(const Run *run, size_t index)
{
    const Stored__FrameRef *frame = run->frames[index];
    return (Binary){ frame->length, run->bytes.data + (frame->offset - run->frames[0]->offset) };
}

GBytes *run_open_chunk(const Run *run, size_t index, const Key *key, GError **error)
{
    const Stored__FrameRef *frame = run->frames[index];
    g_autoptr(GBytes) chunk = frame_open(key, frame->sha256, run_frame(run, index), CHUNK_BYTES, error);
    if (chunk && g_bytes_get_size(chunk) == CHUNK_BYTES)
        return g_steal_pointer(&chunk);
    if (chunk)
        error_set(error, ERR_DAMAGED, "damaged: it is too short");
    g_prefix_error(error, "read the chunk at %u of %s: ", frame->offset, run->pack);
    return NULL;
}

static int compare_locations(const void *first, const void *second)
{
    const Stored__FrameRef *a = *(Stored__FrameRef *const *)first, *b = *(Stored__FrameRef *const *)second;
    return a->pack != b->pack ? compare_numbers(a->pack, b->pack) : compare_numbers(a->offset, b->offset);
}

gboolean table_fetch(const Vault *vault, const Stored__FrameTable *table, const PageSet *wanted, RunFunc func,
                     void *arg, GError **error)
{
    const Stored__FrameRef *frames[PAGE_CHUNKS];
    size_t count = 0;
    for (size_t i = 0; i < table->n_frames; i++)
        if (page_set_has(wanted, table->frames[i]->index))
            frames[count++] = table->frames[i];
    qsort(frames, count, sizeof(void *), compare_locations);

    for (size_t first = 0, next; first < count; first = next) {
        size_t start = frames[first]->offset, end = start;
        for (next = first; next < count && frames[next]->pack == frames[first]->pack &&
                           frames[next]->offset <= end + GAP_BYTES &&
                           (size_t)frames[next]->offset + frames[next]->length <= start + RUN_BYTES;
             next++)
            end = MAX(end, (size_t)frames[next]->offset + frames[next]->length);
        const char *pack = table->packs[frames[first]->pack];
        g_autoptr(GBytes) bytes = fetch(vault, pack, start, end - start, error);
        if (!bytes || !func(arg,
                            &(Run){ .pack = pack,
                                    .frames = &frames[first],
                                    .count = next - first,
                                    .bytes = binary_from_bytes(bytes) },
                            error))
            return FALSE;
    }
    return TRUE;
}

typedef struct {
    Semaphore *semaphore;
    const Coro *caller;
    ParallelFunc func;
    void *arg;
} LimitedLoop;

static gboolean run_with_permit(void *arg, size_t index, GError **error)
{
    const LimitedLoop *loop = arg;
    g_autoptr(Permit) permit = semaphore_take(loop->semaphore);
    return coro_is_cancelled(loop->caller) ? fail(error, ERR_CANCELLED, "cancelled")
                                           : loop->func(loop->arg, index, error);
}

gboolean pages_read_each(size_t count, ParallelFunc func, void *arg, GError **error)
{
    static Semaphore semaphore = { .limit = PAGES_READ_AT_ONCE };
    return parallel_for(
        count, semaphore.limit, run_with_permit,
        &(LimitedLoop){ .semaphore = &semaphore, .caller = coro_self(), .func = func, .arg = arg }, error);
}

gboolean pages_write_each(size_t count, ParallelFunc func, void *arg, GError **error)
{
    static Semaphore semaphore = { .limit = PAGES_WRITTEN_AT_ONCE };
    return parallel_for(
        count, semaphore.limit, run_with_permit,
        &(LimitedLoop){ .semaphore = &semaphore, .caller = coro_self(), .func = func, .arg = arg }, error);
}
