#include "scheduler/state/catalog/templates.h"

#include "common/base/text.h"
#include "scheduler/core/spec.h"
#include "scheduler/state/catalog/codes.h"
#include "scheduler/state/catalog/images.h"
#include "scheduler/state/cluster/versions.h"

static gboolean check_not_built_in(const char *name, GError **error)
{
    return !g_str_equal(name, DEFAULT_TEMPLATE) ||
           fail(error, ERR_INVALID, "the template \"%s\" is built in and cannot be changed", name);
}

/* NULL with no error if there is none. */
static Stored__Template *find(const SchedulerContext *context, const char *tenant, const char *name, Txn *txn,
                              Arena *arena, GError **error)
{
    const char *key = key_named(arena, KEYS_TEMPLATES, tenant, name);
    int64_t revision = 0;
    Stored__Template *record =
        etcd_get_with_revision(context->etcd, key, &stored__template__descriptor, &revision, arena, error);
    if (txn)
        txn_require(txn, key, revision);
    return record;
}

/* What its rollouts have written stays. */
static gboolean replace(const SchedulerContext *context, const char *tenant, const Stored__Release *release,
                        Stored__Seed *seed, const Import *import, Arena *arena, GError **error)
{
    g_autoptr(Txn) txn = txn_new();
    if (import && !import_check(import, error))
        return FALSE;
    if (import)
        import_end(import, txn);
    Stored__Template *record = find(context, tenant, release->spec->name, txn, arena, error);
    if (*error)
        return FALSE;
    if (seed && !import && !(record && record->seed && g_str_equal(record->seed->id, seed->id)))
        return fail(error, ERR_UNAVAILABLE, "the template has been changed meanwhile; try again");
    if (!record) {
        record = message_new(arena, &stored__template__descriptor);
        record->create_time_us = g_get_real_time();
    }
    record->version = FORMAT_VERSION;
    record->tenant = (char *)tenant;
    record->template_ = release->spec;
    record->bundle = release->bundle;
    record->seed = seed;
    return version_write(context, txn, key_named(arena, KEYS_TEMPLATES, tenant, release->spec->name), record,
                         error) &&
           txn_commit(txn, context->etcd, error) != 0;
}

gboolean catalog_apply_template(SchedulerContext *context, const char *tenant, Api__Template *template,
                                Stored__Seed *seed, const Import *import, Arena *arena, GError **error)
{
    Stored__Release release = STORED__RELEASE__INIT;
    release.spec = template;
    if (!spec_complete(template, arena, error) || !check_not_built_in(template->name, error) ||
        (!seed && !image_find(context, tenant, template->image, NULL, arena, error)) ||
        (*template->code && !code_find(context, tenant, template->code, &release, arena, error)))
        return FALSE;
    while (!replace(context, tenant, &release, seed, import, arena, error) && error_is(*error, ERR_ABORTED))
        g_clear_error(error);
    return !*error;
}

Stored__Template *catalog_get_template(const SchedulerContext *context, const char *tenant, const char *name,
                                       Txn *txn, Arena *arena, GError **error)
{
    if (g_str_equal(name, DEFAULT_TEMPLATE)) {
        Stored__Template *record = message_new(arena, &stored__template__descriptor);
        record->template_ = message_new(arena, &api__template__descriptor);
        record->template_->name = DEFAULT_TEMPLATE;
        return spec_complete(record->template_, arena, error) ? record : NULL;
    }
    Stored__Template *record =
        name_check("template", name, error) ? find(context, tenant, name, txn, arena, error) : NULL;
    if (!record && !*error)
        error_set(error, ERR_NOT_FOUND, "there is no template \"%s\"", name);
    return record;
}

Stored__Template *catalog_template_of(const SchedulerContext *context, const Stored__Runner *runner, Txn *txn,
                                      Arena *arena, GError **error)
{
    const char *name = runner->spec->name;
    return g_str_equal(name, DEFAULT_TEMPLATE) ? NULL
                                               : find(context, runner->tenant, name, txn, arena, error);
}

const Api__Template *catalog_last_access_of(const SchedulerContext *context, const Stored__Runner *runner,
                                            Arena *arena, GError **error)
{
    const char *name = runner->spec->name;
    const Stored__Template *retired =
        g_str_equal(name, DEFAULT_TEMPLATE)
            ? NULL
            : etcd_get(context->etcd, key_named(arena, KEYS_RETIRED, runner->tenant, name),
                       &stored__template__descriptor, arena, error);
    return retired && retired->create_time_us <= runner->create_time_us ? retired->template_ : NULL;
}

gboolean catalog_retire(const SchedulerContext *context, Txn *txn, const char *tenant, const char *name,
                        GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const Stored__Template *last = find(context, tenant, name, NULL, arena, error);
    if (last) {
        Api__Template access = API__TEMPLATE__INIT;
        access.egress = last->template_->egress;
        access.n_egress = last->template_->n_egress;
        access.credentials = last->template_->credentials;
        access.n_credentials = last->template_->n_credentials;
        Stored__Template retired = STORED__TEMPLATE__INIT;
        retired.version = FORMAT_VERSION;
        retired.tenant = last->tenant;
        retired.create_time_us = last->create_time_us;
        retired.template_ = &access;
        txn_put(txn, key_named(arena, KEYS_RETIRED, tenant, name), &retired, 0);
    }
    txn_delete(txn, key_named(arena, KEYS_ROLLOUTS, tenant, name), NULL);
    txn_delete(txn, key_named(arena, KEYS_ROLLING, tenant, name), NULL);
    return !*error;
}

gboolean catalog_delete_template(SchedulerContext *context, const char *tenant, const char *name,
                                 GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    if (!check_not_built_in(name, error) || !catalog_get_template(context, tenant, name, NULL, arena, error))
        return FALSE;
    g_autoptr(Txn) txn = txn_new();
    return catalog_retire(context, txn, tenant, name, error) &&
           version_write(context, txn, key_named(arena, KEYS_TEMPLATES, tenant, name), NULL, error) &&
           txn_commit(txn, context->etcd, error);
}
