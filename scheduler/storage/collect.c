#include "scheduler/storage/collect.h"

#include "common/base/failpoint.h"
#include "common/base/log.h"
#include "common/loop/sync.h"
#include "common/store/layout.h"
#include "scheduler/core/lifecycle.h"
#include "scheduler/state/cluster/continuity.h"
#include "scheduler/state/encryption/vaults.h"
#include "scheduler/state/runners/strays.h"
#include "scheduler/storage/bundles.h"
#include "scheduler/storage/family.h"
#include "scheduler/storage/image_gc.h"
#include "snapshot/snapshot.h"

/* Lets most writes to the store that were under way at a deletion come to their end. */
#define URGENT_AGE_US (2L * G_USEC_PER_SEC)
#define PARALLEL_MAPS 8

typedef struct {
    SchedulerContext *context;
    const char *tenant, *id;
    /* Set if only the store tells of the family, which may then be another cluster's. */
    gboolean is_stray;
    Api__CollectGarbageResponse *tally;
    const Vault *vault;
    const Family *family;
    GHashTable *needed; /* The names of objects, and the prefixes of open uploads. */
} Collection;

static gboolean is_needed(const Collection *collection, const char *name)
{
    g_autofree char *folder = g_strndup(name, strrchr(name, '/') + 1 - name);
    return g_hash_table_contains(collection->needed, name) ||
           g_hash_table_contains(collection->needed, folder);
}

/* The first header that can be read decides. With none, nothing there could be used by anyone. */
static gboolean check_own(const Collection *collection, const GArray *items, GError **error)
{
    for (guint i = 0;
         i < items->len && collection->is_stray && !g_hash_table_size(collection->family->runners); i++) {
        if (object_check_key(collection->vault, &g_array_index(items, StoreItem, i), error))
            return TRUE;
        if (!error_is(*error, ERR_NOT_FOUND) && !error_is(*error, ERR_DAMAGED))
            return FALSE;
        g_clear_error(error);
    }
    return TRUE;
}

static gboolean delete_unneeded(const Collection *collection, GArray *items, GError **error)
{
    uint64_t bytes = 0;
    for (guint i = items->len; i--;) {
        const StoreItem *item = &g_array_index(items, StoreItem, i);
        if (is_needed(collection, item->key))
            g_array_remove_index_fast(items, i);
        else
            bytes += item->size_bytes;
    }
    if (!check_own(collection, items, error) || !store_delete_items(collection->context->store, items, error))
        return FALSE;
    collection->tally->deleted_objects += items->len;
    collection->tally->deleted_bytes += bytes;
    return TRUE;
}

static gboolean mark_root(void *arg, size_t index, GError **error)
{
    const Collection *collection = arg;
    const Root *root = &g_array_index(collection->family->roots, Root, index);
    return g_hash_table_contains(collection->needed, root->snapshot->ref->map) ||
           snapshot_mark(collection->vault, root->snapshot->ref, collection->needed, error) ||
           fail_in(error, "snapshot %" PRIu64 " of %s: ", root->snapshot->id, root->runner->name);
}

static void mark_upload(void *id, void *value, void *needed)
{
    const Stored__Runner *runner = value;
    if (lifecycle_is_live(runner) || lifecycle_is_incoming(runner))
        g_hash_table_add(needed, layout_upload(runner->tenant, runner->family, runner->id, runner->upload));
}

static gboolean mark_disks(const Collection *collection, GError **error)
{
    g_hash_table_foreach(collection->family->runners, mark_upload, collection->needed);
    return parallel_for(collection->family->roots->len, PARALLEL_MAPS, mark_root, (void *)collection, error);
}

typedef struct {
    const Collection *collection;
    const char *runner_id;
    uint64_t kept_seq;
} Trimming;

static gboolean mark_segment(void *arg, const EtcdPair *pair, GError **error)
{
    Trimming *trimming = arg;
    g_autoptr(Arena) arena = arena_new();
    const Stored__Segment *segment = etcd_decode(pair, &stored__segment__descriptor, arena, error);
    if (segment &&
        family_find_reader(trimming->collection->family, trimming->runner_id, segment->first_seq)) {
        g_hash_table_add(trimming->collection->needed, g_strdup(segment->object));
        trimming->kept_seq = segment->last_seq;
    }
    return segment != NULL;
}

/* Of a deleted runner's log, only the segments that its forks read are kept. The records go first, since it
 * is the objects that lead here. */
static gboolean trim_log(const Collection *collection, const char *folder, const char *runner_id,
                         GError **error)
{
    const SchedulerContext *context = collection->context;
    g_autoptr(Arena) arena = arena_new();
    const char *keys = key_in_family(arena, KEYS_SEGMENTS, collection->tenant, collection->id, runner_id);
    Trimming trimming = { .collection = collection, .runner_id = runner_id };
    g_autoptr(GArray) items = store_list(context->store, folder, error);
    if (!items || !etcd_scan(context->etcd, keys, NULL, mark_segment, &trimming, error))
        return FALSE;
    g_autoptr(Txn) txn = txn_new();
    txn_delete(txn, key_numbered(arena, keys, trimming.kept_seq + 1), etcd_prefix_end(arena, keys));
    return txn_commit(txn, context->etcd, error) && delete_unneeded(collection, items, error);
}

static gboolean delete_stray_blobs(const Collection *collection, const Stored__Runner *runner, GError **error)
{
    g_autoptr(GArray) items = strays_list_blobs(collection->context, runner, error);
    return items && delete_unneeded(collection, items, error);
}

/* The objects are listed before etcd is read. So each of them is from an upload that etcd knows to be open or
 * over, and a snapshot that is committed later can need no other than those that are marked. */
static gboolean collect_family(Collection collection, GError **error)
{
    Store *store = collection.context->store;
    g_autofree char *disks = layout_family(collection.tenant, LAYOUT_DISKS, collection.id),
                    *logs = layout_family(collection.tenant, LAYOUT_LOGS, collection.id);
    g_autoptr(GArray) objects =
        continuity_check_store(collection.context, error) ? store_list(store, disks, error) : NULL;
    g_autoptr(GArray) folders = objects ? store_list_folders(store, logs, error) : NULL;
    failpoint("collect-listed");
    g_autoptr(Family) family =
        folders ? family_read(collection.context, collection.tenant, collection.id, error) : NULL;
    g_autoptr(GHashTable) needed = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    collection.family = family;
    collection.needed = needed;
    collection.vault = family ? vaults_get(collection.context->vaults, collection.tenant, error) : NULL;
    if (!collection.vault || !mark_disks(&collection, error))
        return FALSE;
    failpoint("collect-marked");
    if (!delete_unneeded(&collection, objects, error))
        return FALSE;
    for (guint i = 0; i < folders->len; i++) {
        const char *folder = g_array_index(folders, StoreItem, i).key,
                   *id = path_part(folder, logs, 0, family->arena);
        const Stored__Runner *runner = g_hash_table_lookup(family->runners, id);
        if (runner ? collection.is_stray && !delete_stray_blobs(&collection, runner, error)
                   : !trim_log(&collection, folder, id, error))
            return FALSE;
    }
    failpoint("collect-deleted");
    return TRUE;
}

/* ---- Led by GC marks */

typedef struct {
    SchedulerContext *context;
    const char *prefix;
    int64_t age_us;
    /* The last collection, which covers the GC marks that is older than its start. */
    char *family;
    int64_t revision;
} Round;

/* A late write of a deleted runner is found by a second collection. */
static gboolean take_away(const Round *round, const EtcdPair *pair, const Stored__PendingGc *gc_mark,
                          GError **error)
{
    g_autoptr(Txn) txn = txn_new();
    g_autofree char *again = g_strconcat(KEYS_GC_PENDING, pair->key + strlen(round->prefix), NULL);
    txn_require(txn, pair->key, pair->revision);
    txn_delete(txn, pair->key, NULL);
    if (!g_str_equal(again, pair->key))
        txn_put(txn, again, gc_mark, 0);
    g_autoptr(GError) cause = NULL;
    return txn_commit(txn, round->context->etcd, &cause) || error_is(cause, ERR_ABORTED) ||
           fail_with(error, cause);
}

/* One family's damage must not hold up the others. */
static gboolean pick_up(void *arg, const EtcdPair *pair, GError **error)
{
    Round *round = arg;
    g_autoptr(Arena) arena = arena_new();
    const Stored__PendingGc *gc_mark = etcd_decode(pair, &stored__pending_gc__descriptor, arena, error);
    if (!gc_mark || g_get_real_time() - gc_mark->time_us < round->age_us)
        return gc_mark != NULL;
    if (g_strcmp0(gc_mark->family, round->family) != 0 || pair->revision > round->revision) {
        g_autoptr(GError) cause = NULL;
        EtcdPage now;
        Api__CollectGarbageResponse tally = API__COLLECT_GARBAGE_RESPONSE__INIT;
        if (!etcd_read(round->context->etcd, &(EtcdRange){ .from = pair->key }, 1, arena, &now, error))
            return FALSE;
        if (!collect_family((Collection){ .context = round->context,
                                          .tenant = gc_mark->tenant,
                                          .id = gc_mark->family,
                                          .is_stray = FALSE,
                                          .tally = &tally },
                            &cause)) {
            if (!error_is(cause, ERR_DAMAGED))
                return fail_with(error, cause);
            log_warning("collect garbage: %s", cause->message);
        }
        g_free(round->family);
        round->family = g_strdup(gc_mark->family);
        round->revision = now.revision;
    }
    return take_away(round, pair, gc_mark, error);
}

static gboolean make_round(Round round, GError **error)
{
    gboolean ok = etcd_scan(round.context->etcd, round.prefix, NULL, pick_up, &round, error);
    g_free(round.family);
    return ok;
}

gboolean collect_urgent(SchedulerContext *context, GError **error)
{
    return make_round((Round){ .context = context, .prefix = KEYS_GC_URGENT, .age_us = URGENT_AGE_US },
                      error);
}

gboolean collect_pending(SchedulerContext *context, GError **error)
{
    return make_round((Round){ .context = context, .prefix = KEYS_GC_PENDING }, error);
}

/* ---- Led by the store */

static gboolean list_families(SchedulerContext *context, const char *tenant, const char *area,
                              GHashTable *ids, Arena *arena, GError **error)
{
    g_autofree char *prefix = layout_family(tenant, area, "");
    g_autoptr(GArray) folders = store_list_folders(context->store, prefix, error);
    for (guint i = 0; folders && i < folders->len; i++)
        g_hash_table_add(ids, path_part(g_array_index(folders, StoreItem, i).key, prefix, 0, arena));
    return folders != NULL;
}

gboolean collect_all(SchedulerContext *context, const char *tenant, CollectedFunc report, void *arg,
                     GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GHashTable) ids = g_hash_table_new(g_str_hash, g_str_equal);
    if (!list_families(context, tenant, LAYOUT_DISKS, ids, arena, error) ||
        !list_families(context, tenant, LAYOUT_LOGS, ids, arena, error))
        return FALSE;
    Api__CollectGarbageResponse tally = API__COLLECT_GARBAGE_RESPONSE__INIT;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, ids);
    for (void *id; g_hash_table_iter_next(&iterator, &id, NULL);) {
        g_autoptr(GError) cause = NULL;
        /* Another collector may have deleted a map between the reading of etcd and that of the map. */
        if (!collect_family(
                (Collection){
                    .context = context, .tenant = tenant, .id = id, .is_stray = TRUE, .tally = &tally },
                &cause) &&
            error_is(cause, ERR_DAMAGED)) {
            g_clear_error(&cause);
            collect_family(
                (Collection){
                    .context = context, .tenant = tenant, .id = id, .is_stray = TRUE, .tally = &tally },
                &cause);
        }
        if (error_is_transient(cause))
            return fail_with(error, cause);
        tally.problems = cause ? &cause->message : NULL;
        tally.n_problems = cause != NULL;
        if (!coro_check(error) || !report(arg, &tally, error))
            return FALSE;
    }
    tally.n_problems = 0;
    return bundles_collect(context, tenant, &tally, error) &&
           image_gc_collect(context, tenant, &tally, error) && report(arg, &tally, error);
}
