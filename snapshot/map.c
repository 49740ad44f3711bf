#include "snapshot/map.h"

#include <zstd.h>

#include "proto/limits.h"

#define MAP_LIMIT_BYTES (32 * MIB)

static gboolean check_table(const Stored__FrameTable *table, uint64_t slots, GError **error)
{
    for (size_t i = 0; i < table->n_frames; i++) {
        const Stored__FrameRef *frame = table->frames[i];
        if (frame->index >= slots || (i && frame->index <= table->frames[i - 1]->index) ||
            frame->pack >= table->n_packs || frame->sha256.len != SHA256_BYTES ||
            frame->length > ZSTD_compressBound(PAGE_LIMIT_BYTES) + SEAL_OVERHEAD_BYTES)
            return fail(error, ERR_DAMAGED, "damaged: entry %zu of its table is out of bounds", i);
    }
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
    if (map->chunk_bytes != CHUNK_BYTES || map->chunks_per_page != PAGE_CHUNKS || !map->pages ||
        map->size_bytes > LIMIT_DISK_BYTES || map->size_bytes % CHUNK_BYTES)
        return fail(error, ERR_DAMAGED, "damaged: it has the wrong geometry");
    return check_table(map->pages, (map->size_bytes + PAGE_SPAN_BYTES - 1) / PAGE_SPAN_BYTES, error);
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

Stored__FrameTable *map_load_page(const Vault *vault, const Stored__DiskMap *map, uint32_t index,
                                  Arena *arena, GError **error)
{
    const Stored__FrameRef *frame = table_find(map->pages, index);
    if (!frame)
        return message_new(arena, &stored__frame_table__descriptor);
    g_autoptr(GBytes) sealed = table_fetch(vault, map->pages, frame, frame->length, error);
    if (!sealed)
        return NULL;
    g_autoptr(GBytes) content =
        frame_open(&vault->key, frame->sha256, binary_from_bytes(sealed), PAGE_LIMIT_BYTES, error);
    Stored__FrameTable *page =
        content ? decode(arena, &stored__frame_table__descriptor, content, error) : NULL;
    if (page &&
        check_table(page, MIN(PAGE_CHUNKS, (map->size_bytes - index * PAGE_SPAN_BYTES) / CHUNK_BYTES), error))
        return page;
    g_prefix_error(error, "read map page %u from %s: ", index, map->pages->packs[frame->pack]);
    return NULL;
}

static int compare_index(const void *index, const void *slot)
{
    uint32_t wanted = *(const uint32_t *)index, found = (*(Stored__FrameRef *const *)slot)->index;
    return (wanted > found) - (wanted < found);
}

const Stored__FrameRef *table_find(const Stored__FrameTable *table, uint32_t index)
{
    Stored__FrameRef **slot =
        table->n_frames ? bsearch(&index, table->frames, table->n_frames, sizeof(void *), compare_index)
                        : NULL;
    return slot ? *slot : NULL;
}

void table_add(Stored__FrameTable *table, Arena *arena, const char *pack, const Stored__FrameRef *frame)
{
    /* From the end, since neighbours mostly share a pack. */
    size_t place = table->n_packs;
    while (place && !g_str_equal(table->packs[place - 1], pack))
        place--;
    if (!place) {
        message_append(arena, table, packs, arena_strdup(arena, pack));
        place = table->n_packs;
    }
    Stored__FrameRef *copy = arena_copy(arena, frame, sizeof *frame);
    copy->pack = place - 1;
    copy->sha256.data = arena_copy(arena, frame->sha256.data, frame->sha256.len);
    message_append(arena, table, frames, copy);
}

GBytes *table_fetch(const Vault *vault, const Stored__FrameTable *table, const Stored__FrameRef *frame,
                    size_t length, GError **error)
{
    GBytes *data = store_get_range(vault->store, table->packs[frame->pack], frame->offset, length, error);
    if (error && error_is(*error, ERR_NOT_FOUND))
        error_recode(error, ERR_DAMAGED);
    return data;
}
