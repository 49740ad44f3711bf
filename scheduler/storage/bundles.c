#include "scheduler/storage/bundles.h"

#include "common/store/layout.h"
#include "scheduler/state/catalog/codes.h"
#include "scheduler/state/cluster/versions.h"
#include "scheduler/state/encryption/vaults.h"

typedef struct {
    const char *key;
    int64_t revision;
    Stored__Code *record;
} Version;

typedef struct {
    SchedulerContext *context;
    const char *tenant;
    Arena *arena;
    GArray *versions; /* In the order of their keys. */
    GHashTable *used; /* Each NAME@VERSION that a record names. */
    GHashTable *kept; /* The names of objects. */
} Sweep;

static gboolean add_version(void *arg, const EtcdPair *pair, GError **error)
{
    const Sweep *sweep = arg;
    Version version = { .key = arena_strdup(sweep->arena, pair->key),
                        .revision = pair->revision,
                        .record = etcd_decode(pair, &stored__code__descriptor, sweep->arena, error) };
    g_array_append_val(sweep->versions, version);
    return version.record != NULL;
}

static void mark_release(GHashTable *used, const Stored__Release *release)
{
    if (release)
        g_hash_table_add(used, g_strdup(release->spec->code));
}

static void mark_targets(GHashTable *used, const Stored__Template *template)
{
    g_hash_table_add(used, g_strdup(template->template_->code));
    mark_release(used, template->settled ? template->settled->release : NULL);
    mark_release(used, template->open ? template->open->release : NULL);
}

static gboolean mark_template(void *used, const EtcdPair *pair, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const Stored__Template *template = etcd_decode(pair, &stored__template__descriptor, arena, error);
    if (template)
        mark_targets(used, template);
    return template != NULL;
}

static gboolean mark_rollout(void *used, const EtcdPair *pair, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const Stored__Rollout *rollout = etcd_decode(pair, &stored__rollout__descriptor, arena, error);
    if (rollout && rollout->former)
        mark_targets(used, rollout->former);
    return rollout != NULL;
}

static gboolean mark_runner(void *used, const EtcdPair *pair, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const Stored__Runner *runner = etcd_decode(pair, &stored__runner__descriptor, arena, error);
    if (!runner)
        return FALSE;
    g_hash_table_add(used, g_strdup(runner->spec->code));
    mark_release(used, runner->previous);
    mark_release(used, runner->swap ? runner->swap->release : NULL);
    return TRUE;
}

static gboolean scan(const Sweep *sweep, const char *prefix, int64_t *revision, EtcdPairFunc func, void *arg,
                     GError **error)
{
    return etcd_scan(sweep->context->etcd, key_named(sweep->arena, prefix, sweep->tenant, ""), revision, func,
                     arg, error);
}

static gboolean has_expired(const Sweep *sweep, int64_t time_us)
{
    return (g_get_real_time() - time_us) / 1000 > (int64_t)sweep->context->config->code_retention_ms;
}

static gboolean delete_version(const Sweep *sweep, const Version *version, GError **error)
{
    g_autoptr(Txn) txn = txn_new();
    txn_require(txn, version->key, version->revision);
    version_forget(txn, version->key);
    return txn_commit(txn, sweep->context->etcd, error) != 0;
}

/* The newest version of a name keeps its number from being given again, and the newest that has not been
 * rejected is what the name alone stands for. */
static gboolean is_kept_by_name(const Sweep *sweep, guint index)
{
    const Api__Code *code = g_array_index(sweep->versions, Version, index).record->code;
    for (guint i = index + 1; i < sweep->versions->len; i++) {
        const Api__Code *later = g_array_index(sweep->versions, Version, i).record->code;
        if (!g_str_equal(later->name, code->name))
            break;
        if (code->taken_back || !later->taken_back)
            return FALSE;
    }
    return TRUE;
}

/* Whoever has found a version since it was read has touched it, or had no need to. */
static gboolean judge(const Sweep *sweep, guint index, GError **error)
{
    const Version *version = &g_array_index(sweep->versions, Version, index);
    const Api__Code *code = version->record->code;
    g_autoptr(GError) cause = NULL;
    if (is_kept_by_name(sweep, index) ||
        g_hash_table_contains(sweep->used, code_reference(code, sweep->arena)))
        code_touch(sweep->context, version->key, version->revision, version->record, &cause);
    else if (has_expired(sweep, version->record->use_time_us) && delete_version(sweep, version, &cause))
        return TRUE;
    g_hash_table_add(sweep->kept, layout_code(sweep->tenant, version->record->bundle));
    return !cause || error_is(cause, ERR_ABORTED) || fail_with(error, cause);
}

/* A young object may be that of a push which has yet to write its record; any may be another cluster's. */
static gboolean delete_object(const Sweep *sweep, const StoreItem *item, Api__CollectGarbageResponse *tally,
                              GError **error)
{
    if (g_hash_table_contains(sweep->kept, item->key) || !has_expired(sweep, code_upload_time_us(item->key)))
        return TRUE;
    g_autoptr(GError) cause = NULL;
    const Vault *vault = vaults_get(sweep->context->vaults, sweep->tenant, error);
    if (!vault || !object_check_key(vault, item, &cause))
        return vault && (!error_is_transient(cause) || fail_with(error, cause));
    tally->deleted_objects++;
    tally->deleted_bytes += item->size_bytes;
    return store_delete(sweep->context->store, item->key, error);
}

gboolean bundles_collect(SchedulerContext *context, const char *tenant, Api__CollectGarbageResponse *tally,
                         GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GArray) versions = g_array_new(FALSE, FALSE, sizeof(Version));
    g_autoptr(GHashTable) used = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GHashTable) kept = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    Sweep sweep = {
        .context = context, .tenant = tenant, .arena = arena, .versions = versions, .used = used, .kept = kept
    };
    g_autoptr(GArray) objects = store_list(context->store, arena_take(arena, layout_code(tenant, "")), error);
    int64_t revision = 0;
    gboolean ok = objects && scan(&sweep, KEYS_CODE, &revision, add_version, &sweep, error) &&
                  scan(&sweep, KEYS_TEMPLATES, &revision, mark_template, used, error) &&
                  scan(&sweep, KEYS_ROLLOUTS, &revision, mark_rollout, used, error) &&
                  (versions->len < 2 || scan(&sweep, KEYS_RUNNERS, &revision, mark_runner, used, error));
    for (guint i = 0; ok && i < versions->len; i++)
        ok = judge(&sweep, i, error);
    for (guint i = 0; ok && i < objects->len; i++)
        ok = delete_object(&sweep, &g_array_index(objects, StoreItem, i), tally, error);
    return ok;
}

static gboolean collect_tenant(void *context, const EtcdPair *pair, GError **error)
{
    return bundles_collect(context, pair->key + strlen(KEYS_DATA_KEYS),
                           &(Api__CollectGarbageResponse)API__COLLECT_GARBAGE_RESPONSE__INIT, error);
}

gboolean bundles_collect_all(SchedulerContext *context, GError **error)
{
    return etcd_scan(context->etcd, KEYS_DATA_KEYS, NULL, collect_tenant, context, error);
}
