/* A folder is registered as an import before it has an object. From then on, a record gets its id only in a
 * transaction that compares another record which has it. So if the store is listed first, and etcd read at
 * one revision, an id that is nowhere can never be anywhere again. */
#include "scheduler/storage/image_gc.h"

#include "common/store/layout.h"
#include "scheduler/state/cluster/continuity.h"
#include "scheduler/state/encryption/vaults.h"
#include "scheduler/storage/family.h"

typedef struct {
    GHashTable *unused; /* Of ids. */
    const MessageType *type;
} Marking;

static void mark_image(GHashTable *unused, const Stored__ImageRef *image)
{
    if (image)
        g_hash_table_remove(unused, image->id);
}

static void mark_snapshot(GHashTable *unused, const Stored__Snapshot *snapshot)
{
    mark_image(unused, snapshot ? snapshot->image : NULL);
}

static gboolean mark(void *arg, const EtcdPair *pair, GError **error)
{
    const Marking *marking = arg;
    GHashTable *unused = marking->unused;
    g_autoptr(Arena) arena = arena_new();
    const void *record = etcd_decode(pair, marking->type, arena, error);
    const Stored__Template *template = record;
    const Stored__Runner *runner = record;
    if (!record)
        return FALSE;
    if (marking->type == &stored__import__descriptor) {
        g_hash_table_remove(unused, strrchr(pair->key, '/') + 1);
        mark_image(unused, ((const Stored__Import *)record)->image);
    } else if (marking->type == &stored__image__descriptor) {
        g_hash_table_remove(unused, ((const Stored__Image *)record)->id);
    } else if (marking->type == &stored__snapshot__descriptor) {
        mark_snapshot(unused, record);
    } else if (marking->type == &stored__runner__descriptor) {
        g_hash_table_remove(unused, runner->seed_id);
        mark_image(unused, runner->image);
        mark_image(unused, runner->next_image);
        mark_snapshot(unused, runner->snapshot);
    } else if (template->seed) {
        g_hash_table_remove(unused, template->seed->id);
        mark_snapshot(unused, template->seed->snapshot);
    }
    return TRUE;
}

/* The few come first, and mostly leave nothing to read the many for. */
static gboolean mark_all(const SchedulerContext *context, const char *tenant, GHashTable *unused,
                         Arena *arena, GError **error)
{
    static const struct {
        const char *prefix;
        const MessageType *type;
    } kinds[] = {
        { KEYS_IMPORTS, &stored__import__descriptor },     { KEYS_IMAGES, &stored__image__descriptor },
        { KEYS_TEMPLATES, &stored__template__descriptor }, { KEYS_RUNNERS, &stored__runner__descriptor },
        { KEYS_SNAPSHOTS, &stored__snapshot__descriptor },
    };
    int64_t revision = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(kinds) && g_hash_table_size(unused); i++)
        if (!etcd_scan(context->etcd, key_named(arena, kinds[i].prefix, tenant, ""), &revision, mark,
                       &(Marking){ .unused = unused, .type = kinds[i].type }, error))
            return FALSE;
    return TRUE;
}

/* It may be another cluster's. */
static gboolean delete_folder(const Vault *vault, const char *folder, Api__CollectGarbageResponse *tally,
                              GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(GArray) items = store_list(vault->store, folder, error);
    if (!items || !items->len)
        return items != NULL;
    if (!object_check_key(vault, &g_array_index(items, StoreItem, 0), &cause) &&
        !error_is(cause, ERR_DAMAGED))
        return !error_is_transient(cause) || fail_with(error, cause);
    tally->deleted_objects += items->len;
    for (guint i = 0; i < items->len; i++)
        tally->deleted_bytes += g_array_index(items, StoreItem, i).size_bytes;
    return store_delete_items(vault->store, items, error);
}

gboolean image_gc_collect(SchedulerContext *context, const char *tenant, Api__CollectGarbageResponse *tally,
                          GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GHashTable) unused = g_hash_table_new(g_str_hash, g_str_equal);
    const char *all = arena_take(arena, layout_image(tenant, ""));
    const Vault *vault =
        continuity_check_store(context, error) ? vaults_get(context->vaults, tenant, error) : NULL;
    g_autoptr(GArray) folders = vault ? store_list_folders(context->store, all, error) : NULL;
    for (guint i = 0; folders && i < folders->len; i++) {
        char *folder = g_array_index(folders, StoreItem, i).key;
        g_hash_table_insert(unused, path_part(folder, all, 0, arena), folder);
    }
    gboolean ok = folders && mark_all(context, tenant, unused, arena, error);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, unused);
    for (void *folder; ok && g_hash_table_iter_next(&iterator, NULL, &folder);)
        ok = delete_folder(vault, folder, tally, error);
    return ok;
}

static gboolean collect_tenant(void *context, const EtcdPair *pair, GError **error)
{
    return image_gc_collect(context, pair->key + strlen(KEYS_DATA_KEYS),
                            &(Api__CollectGarbageResponse)API__COLLECT_GARBAGE_RESPONSE__INIT, error);
}

gboolean image_gc_collect_all(SchedulerContext *context, GError **error)
{
    return etcd_scan(context->etcd, KEYS_DATA_KEYS, NULL, collect_tenant, context, error);
}
