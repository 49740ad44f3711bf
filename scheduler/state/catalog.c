#include "scheduler/state/catalog.h"

#include "common/base/text.h"
#include "common/store/layout.h"
#include "scheduler/core/spec.h"
#include "scheduler/state/vaults.h"

static char *code_folder(Arena *arena, const char *tenant, const char *name)
{
    return arena_printf(arena, KEYS_CODE "%s/%s/", tenant, name);
}

/* Version zero is the newest. *code stays NULL if there is none. */
static gboolean find_code(Region *region, const char *folder, uint64_t version, Arena *arena,
                          Api__Code **code, GError **error)
{
    EtcdRange newest = { folder, etcd_prefix_end(arena, folder), 1, .descending = TRUE };
    EtcdRange exact = { key_numbered(arena, folder, version) };
    EtcdPage page;
    *code = NULL;
    if (!etcd_read(region->etcd, version ? &exact : &newest, 1, arena, &page, error))
        return FALSE;
    if (!page.count)
        return TRUE;
    const Stored__Code *record = etcd_decode(page.pairs, &stored__code__descriptor, arena, error);
    *code = record ? record->code : NULL;
    return record != NULL;
}

static gboolean pin_code(Region *region, Stored__Template *record, Arena *arena, GError **error)
{
    uint64_t version = 0;
    Api__Code *code = NULL;
    const char *name = spec_parse_code(record->template_->code, &version, arena, error);
    if (!name || !find_code(region, code_folder(arena, record->tenant, name), version, arena, &code, error))
        return FALSE;
    if (!code)
        return fail(error, ERR_NOT_FOUND, "there is no code \"%s\"; push it first", record->template_->code);
    record->template_->code = arena_printf(arena, "%s@%" PRIu64, name, code->version);
    record->code_digest = code->digest;
    return TRUE;
}

static gboolean check_not_built_in(const char *name, GError **error)
{
    return !g_str_equal(name, DEFAULT_TEMPLATE) ||
           fail(error, ERR_INVALID, "the template \"%s\" is built in and cannot be changed", name);
}

gboolean catalog_apply_template(Region *region, const char *tenant, Api__Template *template, Arena *arena,
                                GError **error)
{
    Stored__Template record = STORED__TEMPLATE__INIT;
    record.version = FORMAT_VERSION;
    record.tenant = (char *)tenant;
    record.template_ = template;
    if (!spec_complete(template, arena, error) || !check_not_built_in(template->name, error) ||
        (*template->code && !pin_code(region, &record, arena, error)))
        return FALSE;
    g_autoptr(Txn) txn = txn_new();
    txn_put(txn, key_named(arena, KEYS_TEMPLATES, tenant, template->name), &record, 0);
    return txn_commit(txn, region->etcd, error) != 0;
}

Stored__Template *catalog_get_template(Region *region, const char *tenant, const char *name, Arena *arena,
                                       GError **error)
{
    if (g_str_equal(name, DEFAULT_TEMPLATE)) {
        Stored__Template *record = message_new(arena, &stored__template__descriptor);
        record->template_ = message_new(arena, &api__template__descriptor);
        record->template_->name = DEFAULT_TEMPLATE;
        return spec_complete(record->template_, arena, error) ? record : NULL;
    }
    if (!name_check("template", name, error))
        return NULL;
    Stored__Template *record = etcd_get(region->etcd, key_named(arena, KEYS_TEMPLATES, tenant, name),
                                        &stored__template__descriptor, arena, error);
    if (!record && !*error)
        error_set(error, ERR_NOT_FOUND, "there is no template \"%s\"", name);
    return record;
}

gboolean catalog_delete_template(Region *region, const char *tenant, const char *name, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    if (!check_not_built_in(name, error) || !catalog_get_template(region, tenant, name, arena, error))
        return FALSE;
    g_autoptr(Txn) txn = txn_new();
    txn_delete(txn, key_named(arena, KEYS_TEMPLATES, tenant, name), NULL);
    return txn_commit(txn, region->etcd, error) != 0;
}

/* Sets code->version. ERR_ABORTED if another push took that number. */
static gboolean add_version(Region *region, const char *tenant, Api__Code *code, Arena *arena, GError **error)
{
    const char *folder = code_folder(arena, tenant, code->name);
    Api__Code *newest = NULL;
    if (!find_code(region, folder, 0, arena, &newest, error))
        return FALSE;
    if (newest && g_str_equal(newest->digest, code->digest)) {
        *code = *newest;
        return TRUE;
    }
    code->version = newest ? newest->version + 1 : 1;
    Stored__Code record = STORED__CODE__INIT;
    record.version = FORMAT_VERSION;
    record.tenant = (char *)tenant;
    record.code = code;
    g_autoptr(Txn) txn = txn_new();
    const char *key = key_numbered(arena, folder, code->version);
    txn_require(txn, key, 0);
    txn_put(txn, key, &record, 0);
    return txn_commit(txn, region->etcd, error) != 0;
}

Api__Code *catalog_push_code(Region *region, const char *tenant, const char *name, Binary archive,
                             const char *digest, Arena *arena, GError **error)
{
    const Vault *vault = vaults_get(region->vaults, tenant, error);
    g_autofree char *object = layout_code(tenant, digest);
    if (!vault || !object_put(vault, "code", object, archive, error))
        return NULL;
    Api__Code *code = message_new(arena, &api__code__descriptor);
    code->name = (char *)name;
    code->digest = (char *)digest;
    code->size_bytes = archive.len;
    code->create_time_us = g_get_real_time();
    while (!add_version(region, tenant, code, arena, error)) {
        if (!error_is(*error, ERR_ABORTED))
            return NULL;
        g_clear_error(error);
    }
    return code;
}
