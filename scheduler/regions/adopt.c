#include "scheduler/regions/adopt.h"

#include "common/base/text.h"
#include "scheduler/core/spec.h"
#include "scheduler/regions/copies.h"
#include "scheduler/regions/remote_store.h"
#include "scheduler/secrets/secrets.h"
#include "scheduler/state/catalog/codes.h"
#include "scheduler/state/catalog/templates.h"
#include "scheduler/state/cluster/versions.h"
#include "scheduler/state/encryption/vaults.h"
#include "scheduler/state/tenants/access.h"

typedef struct {
    SchedulerContext *context;
    const char *key, *tenant;
    Arena *arena;
    Txn *txn;
    RemoteStore remote;
    Import image, seed;
} Adoption;

static void adoption_clear(Adoption *adoption)
{
    import_clear(&adoption->image);
    import_clear(&adoption->seed);
    remote_store_clear(&adoption->remote);
    txn_free(adoption->txn);
    arena_free(adoption->arena);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Adoption, adoption_clear)

/* ---- Each of these makes a record fit for this region */

static gboolean fit_tenant(Adoption *adoption, void *record, GError **error)
{
    versions_follow_again(adoption->context, adoption->txn);
    return TRUE;
}

static gboolean fit_secret(Adoption *adoption, void *record, GError **error)
{
    Stored__Secret *secret = record;
    g_autoptr(GBytes) content =
        key_open(&adoption->remote.vault.key, binary_from_string(adoption->key), secret->sealed, error);
    secret->hold_until_us = 0;
    return content && secret_seal(adoption->context, adoption->key, secret, binary_from_bytes(content),
                                  adoption->arena, error);
}

static gboolean fit_image(Adoption *adoption, void *record, GError **error)
{
    Stored__Image *image = record;
    Stored__ImageRef ref = STORED__IMAGE_REF__INIT;
    ref.name = image->image->name;
    ref.id = image->id;
    ref.digest = image->image->digest;
    gboolean ok = copy_image(adoption->context, &adoption->remote.vault, &ref, &adoption->image,
                             adoption->txn, adoption->arena, error);
    image->id = ref.id;
    return ok;
}

/* Rollouts are each region's own. */
static gboolean fit_template(Adoption *adoption, void *record, GError **error)
{
    static const Stored__Template none = STORED__TEMPLATE__INIT;
    Stored__Template *template = record;
    const Vault *from = &adoption->remote.vault;
    int64_t revision = 0;
    const Stored__Template *own =
        etcd_get_with_revision(adoption->context->etcd, adoption->key, &stored__template__descriptor,
                               &revision, adoption->arena, error);
    if (*error)
        return FALSE;
    txn_require(adoption->txn, adoption->key, revision);
    template->create_time_us = own ? own->create_time_us : template->create_time_us;
    own = own ? own : &none;
    template->settled = own->settled;
    template->open = own->open;
    template->undone = own->undone;
    template->n_undone = own->n_undone;
    Stored__Seed *seed = template->seed;
    if (seed && own->seed && g_str_equal(seed->source_map, own->seed->source_map))
        template->seed = own->seed;
    else if (seed && !(copy_image(adoption->context, from, seed->snapshot->image, &adoption->image,
                                  adoption->txn, adoption->arena, error) &&
                       copy_seed(adoption->context, from, seed, &adoption->seed, adoption->txn,
                                 adoption->arena, error)))
        return FALSE;
    return code_adopt(adoption->context, from, template->template_, &template->bundle, adoption->arena,
                      error);
}

/* A version never changes, so none replaces another. */
static gboolean take_code(Adoption *adoption, void *record, GError **error)
{
    Stored__Code *code = record;
    Api__Template spec = API__TEMPLATE__INIT;
    spec.code = code_reference(code->code, adoption->arena);
    return code_adopt(adoption->context, &adoption->remote.vault, &spec, &code->bundle, adoption->arena,
                      error) &&
           code_adopt_rejection(adoption->context, adoption->tenant, spec.code, code, error);
}

typedef struct {
    const char *prefix;
    const MessageType *type;
    gboolean (*fit)(Adoption *adoption, void *record, GError **error);
} Kind;

static const Kind kinds[] = {
    { KEYS_TOKENS, &stored__token__descriptor },
    { KEYS_TENANTS, &stored__tenant__descriptor, fit_tenant },
    { KEYS_SECRETS, &stored__secret__descriptor, fit_secret },
    { KEYS_IMAGES, &stored__image__descriptor, fit_image },
    { KEYS_TEMPLATES, &stored__template__descriptor, fit_template },
    { KEYS_CODE, &stored__code__descriptor, take_code },
};

static const Kind *kind_of(const char *key)
{
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++)
        if (g_str_has_prefix(key, kinds[i].prefix))
            return &kinds[i];
    return NULL;
}

char *adopt_tenant_of(const char *key, Arena *arena)
{
    const Kind *kind = kind_of(key);
    const char *rest = kind ? key + strlen(kind->prefix) : "";
    char *tenant = arena_printf(arena, "%.*s", (int)strcspn(rest, "/"), rest);
    return spec_is_name(tenant) ? tenant : NULL;
}

/* A record that is skipped is not offered again. So when the cache says to skip one, etcd is asked too. */
static gboolean check_may_hold(const Adoption *adoption, gboolean *may_hold, GError **error)
{
    const SchedulerContext *context = adoption->context;
    *may_hold = access_allows_region(context->access, adoption->tenant, context->config->region);
    if (*may_hold)
        return TRUE;
    const Stored__Tenant *record =
        etcd_get(context->etcd, arena_printf(adoption->arena, KEYS_TENANTS "%s", adoption->tenant),
                 &stored__tenant__descriptor, adoption->arena, error);
    *may_hold =
        record && (!record->tenant->n_regions ||
                   texts_have(record->tenant->regions, record->tenant->n_regions, context->config->region));
    return !*error;
}

static gboolean commit(const Adoption *adoption, const Stored__Stamp *stamp, const void *record,
                       GError **error)
{
    version_put(adoption->txn, adoption->key, stamp);
    if (record)
        txn_put(adoption->txn, adoption->key, record, 0);
    else
        txn_delete(adoption->txn, adoption->key, NULL);
    if (!record && g_str_has_prefix(adoption->key, KEYS_TEMPLATES) &&
        !catalog_retire(adoption->context, adoption->txn, adoption->tenant, strrchr(adoption->key, '/') + 1,
                        error))
        return FALSE;
    int64_t revision = txn_commit(adoption->txn, adoption->context->etcd, error);
    if (g_str_has_prefix(adoption->key, KEYS_ACCESS) &&
        (record || access_token(adoption->context->access, strrchr(adoption->key, '/') + 1)))
        access_catch_up(adoption->context->access, revision);
    return revision != 0;
}

gboolean adopt_record(SchedulerContext *context, RemoteRegion *peer, const char *key,
                      const Stored__Stamp *stamp, GError **error)
{
    g_auto(Adoption) adoption = {
        .context = context, .key = key, .tenant = NULL, .arena = arena_new(), .txn = txn_new()
    };
    Arena *arena = adoption.arena;
    const Kind *kind = kind_of(key);
    gboolean is_for_all = g_str_has_prefix(key, KEYS_ACCESS), is_code = g_str_has_prefix(key, KEYS_CODE);
    if (!(adoption.tenant = adopt_tenant_of(key, arena)))
        return TRUE;
    gboolean may_hold = is_for_all;
    if (!may_hold && !check_may_hold(&adoption, &may_hold, error))
        return FALSE;
    if (!may_hold)
        return TRUE;
    int64_t revision = 0;
    const Stored__Stamp *own =
        is_code ? NULL
                : etcd_get_with_revision(context->etcd, version_key(key, arena), &stored__stamp__descriptor,
                                         &revision, arena, error);
    if (*error || !version_is_later(stamp, own))
        return !*error;
    txn_require(adoption.txn, version_key(key, arena), revision);

    Cluster__GetSharedRequest request = CLUSTER__GET_SHARED_REQUEST__INIT;
    request.key = (char *)key;
    const Cluster__Shared *shared = remote_region_call(peer, "GetShared", &request, 0, arena, error);
    if (!shared || !shared->stamp || !version_is_later(shared->stamp, own))
        return shared != NULL;
    if (shared->stamp->is_deleted)
        return commit(&adoption, shared->stamp, NULL, error);
    void *record = record_decode(arena, kind->type, shared->record.data, shared->record.len, error);
    /* A tenant is known by its data key. */
    return record && vaults_get(context->vaults, adoption.tenant, error) &&
           (is_for_all || remote_store_open(&adoption.remote, peer, adoption.tenant, error)) &&
           (!kind->fit || kind->fit(&adoption, record, error)) &&
           (is_code || commit(&adoption, shared->stamp, record, error));
}
