/* Lists the objects that a snapshot needs, and verifies their content. */
#include "snapshot/map.h"

gboolean snapshot_mark(const Vault *vault, const Stored__SnapshotRef *snapshot, GHashTable *names,
                       GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const Stored__DiskMap *map = map_load(vault, snapshot, arena, error);
    if (!map)
        return FALSE;
    g_hash_table_add(names, g_strdup(snapshot->map));
    for (size_t i = 0; i < map->n_packs; i++)
        g_hash_table_add(names, g_strdup(map->packs[i]->name));
    return TRUE;
}

typedef struct {
    const Vault *vault;
    const Stored__DiskMap *map;
    GHashTable *verified;
    uint64_t *chunks;
} Verification;

typedef struct {
    const Key *key;
    const Run *run;
} Check;

static gboolean check_run(void *arg, GError **error)
{
    const Check *check = arg;
    for (size_t i = 0; i < check->run->count; i++) {
        g_autoptr(GBytes) chunk = run_open_chunk(check->run, i, check->key, error);
        if (!chunk)
            return FALSE;
        Digest digest = digest_of(g_bytes_get_data(chunk, NULL), CHUNK_BYTES);
        if (!digest_equals(&digest, check->run->frames[i]->sha256))
            return fail(error, ERR_DAMAGED, "%s is damaged: a chunk has the wrong digest", check->run->pack);
    }
    return TRUE;
}

static gboolean take_run(void *arg, const Run *run, GError **error)
{
    const Verification *verification = arg;
    return loop_offload(check_run, &(Check){ .key = &verification->vault->key, .run = run }, error);
}

/* A page's digest covers the locations of its chunks but not its own location, so its table is loaded even
 * if the digest is known. */
static gboolean verify_page(void *arg, size_t slot, GError **error)
{
    const Verification *verification = arg;
    const Stored__FrameRef *frame = verification->map->pages[slot]->frame;
    g_autoptr(GBytes) digest = g_bytes_new(frame->sha256.data, SHA256_BYTES);
    g_autoptr(Arena) arena = arena_new();
    const Stored__FrameTable *table =
        map_load_page(verification->vault, verification->map, frame->index, arena, error);
    if (!table || g_hash_table_contains(verification->verified, digest))
        return table != NULL;
    PageSet all = chunks_of_page(NULL, frame->index);
    if (!table_fetch(verification->vault, table, &all, take_run, arg, error))
        return FALSE;
    *verification->chunks += table->n_frames;
    g_hash_table_add(verification->verified, g_steal_pointer(&digest));
    return TRUE;
}

gboolean snapshot_verify(const Vault *vault, const Stored__SnapshotRef *snapshot, GHashTable *verified,
                         uint64_t *chunks, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Verification verification = {
        .vault = vault, .map = map_load(vault, snapshot, arena, error), .verified = verified, .chunks = chunks
    };
    return verification.map && pages_read_each(verification.map->n_pages, verify_page, &verification, error);
}
