#include "scheduler/state/catalog/codes.h"

#include "common/store/layout.h"
#include "proto/limits.h"
#include "scheduler/core/spec.h"
#include "scheduler/state/cluster/versions.h"
#include "scheduler/state/encryption/vaults.h"

char *code_reference(const Api__Code *code, Arena *arena)
{
    return arena_printf(arena, "%s@%" PRIu64, code->name, code->version);
}

int64_t code_upload_time_us(const char *bundle)
{
    const char *dash = strrchr(bundle, '-');
    return dash ? g_ascii_strtoll(dash + 1, NULL, 10) : 0;
}

static char *code_folder(Arena *arena, const char *tenant, const char *name)
{
    return arena_printf(arena, KEYS_CODE "%s/%s/", tenant, name);
}

gboolean code_touch(const SchedulerContext *context, const char *key, int64_t revision, Stored__Code *record,
                    GError **error)
{
    int64_t now_us = g_get_real_time();
    if ((now_us - record->use_time_us) / 1000 < (int64_t)context->config->code_retention_ms / 10)
        return TRUE;
    record->use_time_us = now_us;
    g_autoptr(Txn) txn = txn_new();
    txn_require(txn, key, revision);
    txn_put(txn, key, record, 0);
    return txn_commit(txn, context->etcd, error) != 0;
}

/* Version zero is the newest. NULL with no error if there is none. */
static Stored__Code *use_version(const SchedulerContext *context, const char *folder, uint64_t version,
                                 Arena *arena, GError **error)
{
    EtcdRange newest = {
        .from = folder, .to = etcd_prefix_end(arena, folder), .limit = 1, .descending = TRUE
    };
    EtcdRange exact = { .from = key_numbered(arena, folder, version) };
    for (EtcdPage page;
         etcd_read(context->etcd, version ? &exact : &newest, 1, arena, &page, error) && page.count;
         g_clear_error(error)) {
        Stored__Code *record = etcd_decode(page.pairs, &stored__code__descriptor, arena, error);
        if (record && code_touch(context, page.pairs->key, page.pairs->revision, record, error))
            return record;
        if (!error_is(*error, ERR_ABORTED))
            break;
    }
    return NULL;
}

static gboolean note_accepted(void *version, const EtcdPair *pair, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const Stored__Code *record = etcd_decode(pair, &stored__code__descriptor, arena, error);
    if (record && !record->code->taken_back)
        *(uint64_t *)version = record->code->version;
    return record != NULL;
}

/* The newest version that has not been rejected. NULL with no error if the name has no version at all. */
static Stored__Code *use_newest_accepted(const SchedulerContext *context, const char *folder, Arena *arena,
                                         GError **error)
{
    Stored__Code *newest = use_version(context, folder, 0, arena, error);
    if (!newest || !newest->code->taken_back)
        return newest;
    uint64_t standing = 0;
    if (!etcd_scan(context->etcd, folder, NULL, note_accepted, &standing, error))
        return NULL;
    if (standing)
        return use_version(context, folder, standing, arena, error);
    error_set(error, ERR_PRECONDITION,
              "every version of code \"%s\" has been taken back by a rollout; push a new one, or name one, "
              "as in %s",
              newest->code->name, code_reference(newest->code, arena));
    return NULL;
}

gboolean code_find(const SchedulerContext *context, const char *tenant, const char *reference,
                   Stored__Release *release, Arena *arena, GError **error)
{
    uint64_t version = 0;
    const char *name = spec_parse_code(reference, &version, arena, error);
    if (!name)
        return FALSE;
    const char *folder = code_folder(arena, tenant, name);
    const Stored__Code *record = version ? use_version(context, folder, version, arena, error)
                                         : use_newest_accepted(context, folder, arena, error);
    if (!record)
        return !*error && fail(error, ERR_NOT_FOUND, "there is no code \"%s\"; push it first", reference);
    release->spec->code = code_reference(record->code, arena);
    release->bundle = record->bundle;
    return TRUE;
}

/* ---- Rejection by a rollout */

typedef struct {
    const char *key;
    int64_t revision;
    Stored__Code *record; /* NULL if the version has been collected. */
} Version;

static gboolean read_version(const SchedulerContext *context, const char *tenant, const char *reference,
                             Version *version, Arena *arena, GError **error)
{
    uint64_t number = 0;
    const char *name = spec_parse_code(reference, &number, arena, error);
    if (!name)
        return FALSE;
    version->key = key_numbered(arena, code_folder(arena, tenant, name), number);
    version->record = etcd_get_with_revision(context->etcd, version->key, &stored__code__descriptor,
                                             &version->revision, arena, error);
    return !*error;
}

static void put_rejection(Txn *txn, const Version *version, gboolean taken_back, int64_t time_us)
{
    version->record->code->taken_back = taken_back;
    version->record->verdict_time_us = time_us;
    txn_require(txn, version->key, version->revision);
    txn_put(txn, version->key, version->record, 0);
}

gboolean code_set_rejected(const SchedulerContext *context, const char *tenant, const char *reference,
                           gboolean taken_back, Txn *txn, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Version version;
    if (!read_version(context, tenant, reference, &version, arena, error))
        return FALSE;
    if (version.record && version.record->code->taken_back != taken_back)
        put_rejection(txn, &version, taken_back, MAX(g_get_real_time(), version.record->verdict_time_us + 1));
    return TRUE;
}

gboolean code_replicate_rejection(const SchedulerContext *context, const char *tenant, const char *reference,
                                  Txn *txn, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Version version;
    if (!read_version(context, tenant, reference, &version, arena, error))
        return FALSE;
    if (!version.record || !version.record->verdict_time_us)
        return TRUE;
    txn_require(txn, version.key, version.revision);
    return version_write(context, txn, version.key, version.record, error);
}

gboolean code_adopt_rejection(const SchedulerContext *context, const char *tenant, const char *reference,
                              const Stored__Code *theirs, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Version version;
    if (!read_version(context, tenant, reference, &version, arena, error))
        return FALSE;
    if (!version.record || version.record->verdict_time_us >= theirs->verdict_time_us)
        return TRUE;
    g_autoptr(Txn) txn = txn_new();
    put_rejection(txn, &version, theirs->code->taken_back, theirs->verdict_time_us);
    return txn_commit(txn, context->etcd, error) != 0;
}

/* ---- Pushing */

typedef struct {
    const SchedulerContext *context;
    const char *digest;
    char *bundle; /* NULL until one is found. */
    Arena *arena;
    uint64_t version;
} Search;

static gboolean match_digest(void *arg, const EtcdPair *pair, GError **error)
{
    Search *search = arg;
    g_autoptr(Arena) arena = arena_new();
    Stored__Code *record = etcd_decode(pair, &stored__code__descriptor, arena, error);
    g_autoptr(GError) ignored = NULL;
    if (record && !search->bundle && g_str_equal(record->code->digest, search->digest) &&
        code_touch(search->context, pair->key, pair->revision, record, &ignored)) {
        search->bundle = arena_strdup(search->arena, record->bundle);
        search->version = record->code->version;
    }
    return record != NULL;
}

/* Content that the tenant has is put under the same name again, which also repairs a damaged object. */
static char *store_bundle(SchedulerContext *context, const char *tenant, Binary archive, const char *digest,
                          Arena *arena, GError **error)
{
    Search search = { .context = context, .digest = digest, .bundle = NULL, .arena = arena };
    const Vault *vault = vaults_get(context->vaults, tenant, error);
    if (!vault || !etcd_scan(context->etcd, key_named(arena, KEYS_CODE, tenant, ""), NULL, match_digest,
                             &search, error))
        return NULL;
    char *bundle =
        search.bundle ? search.bundle : arena_printf(arena, "%s-%" PRId64, digest, g_get_real_time());
    g_autofree char *object = layout_code(tenant, bundle);
    return object_put(vault, "code", object, archive, error) ? bundle : NULL;
}

/* Sets the version. ERR_ABORTED if another push took that number. */
static gboolean add_version(const SchedulerContext *context, Stored__Code *record, Arena *arena,
                            GError **error)
{
    const char *folder = code_folder(arena, record->tenant, record->code->name);
    const Stored__Code *newest = use_version(context, folder, 0, arena, error);
    if (*error)
        return FALSE;
    if (newest && g_str_equal(newest->code->digest, record->code->digest)) {
        record->code = newest->code;
        return TRUE;
    }
    record->code->version = newest ? newest->code->version + 1 : 1;
    g_autoptr(Txn) txn = txn_new();
    const char *key = key_numbered(arena, folder, record->code->version);
    txn_require(txn, key, 0);
    return version_write(context, txn, key, record, error) && txn_commit(txn, context->etcd, error) != 0;
}

/* It gets no replication version, since the other regions fetch it from the region that it was pushed to. */
static gboolean add_exact(const SchedulerContext *context, const Stored__Code *record, Arena *arena,
                          GError **error)
{
    g_autoptr(Txn) txn = txn_new();
    const char *key =
        key_numbered(arena, code_folder(arena, record->tenant, record->code->name), record->code->version);
    txn_require(txn, key, 0);
    txn_put(txn, key, record, 0);
    return txn_commit(txn, context->etcd, error) != 0;
}

/* Version zero is the next. */
static Api__Code *push(SchedulerContext *context, const char *tenant, const char *name, uint64_t version,
                       Binary archive, const char *digest, Arena *arena, GError **error)
{
    Stored__Code record = STORED__CODE__INIT;
    record.version = FORMAT_VERSION;
    record.tenant = (char *)tenant;
    if (!(record.bundle = store_bundle(context, tenant, archive, digest, arena, error)))
        return NULL;
    record.code = message_new(arena, &api__code__descriptor);
    record.code->name = (char *)name;
    record.code->digest = (char *)digest;
    record.code->size_bytes = archive.len;
    record.code->create_time_us = record.use_time_us = g_get_real_time();
    if ((record.code->version = version))
        return add_exact(context, &record, arena, error) ? record.code : NULL;
    while (!add_version(context, &record, arena, error)) {
        if (!error_is(*error, ERR_ABORTED))
            return NULL;
        g_clear_error(error);
    }
    return record.code;
}

Api__Code *code_push(SchedulerContext *context, const char *tenant, const char *name, Binary archive,
                     const char *digest, Arena *arena, GError **error)
{
    return push(context, tenant, name, 0, archive, digest, arena, error);
}

/* ---- From another region */

/* The version that has the content here, or zero after an error. */
static uint64_t obtain(SchedulerContext *context, const Vault *from, const char *name, uint64_t version,
                       const char *bundle, Arena *arena, GError **error)
{
    const char *folder = code_folder(arena, from->tenant, name);
    Search search = { .context = context,
                      .digest = arena_printf(arena, "%.*s", (int)strcspn(bundle, "-"), bundle),
                      .bundle = NULL,
                      .arena = arena };
    const Stored__Code *own = use_version(context, folder, version, arena, error);
    if (own && g_str_equal(own->code->digest, search.digest))
        return version;
    if (*error || (own && !etcd_scan(context->etcd, folder, NULL, match_digest, &search, error)) ||
        search.version)
        return *error ? 0 : search.version;
    g_autofree char *object = layout_code(from->tenant, bundle);
    g_autoptr(GBytes) archive = object_get(from, "code", object, LIMIT_BUNDLE_BYTES, error);
    const Api__Code *code = archive ? push(context, from->tenant, name, own ? 0 : version,
                                           binary_from_bytes(archive), search.digest, arena, error)
                                    : NULL;
    return code ? code->version : 0;
}

gboolean code_adopt(SchedulerContext *context, const Vault *from, Api__Template *spec, char **bundle,
                    Arena *arena, GError **error)
{
    if (!*spec->code)
        return TRUE;
    uint64_t version = 0;
    const char *name = spec_parse_code(spec->code, &version, arena, error);
    Stored__Release release = STORED__RELEASE__INIT;
    release.spec = spec;
    if (!name || !(version = obtain(context, from, name, version, *bundle, arena, error)) ||
        !code_find(context, from->tenant, arena_printf(arena, "%s@%" PRIu64, name, version), &release, arena,
                   error))
        return FALSE;
    *bundle = release.bundle;
    return TRUE;
}
