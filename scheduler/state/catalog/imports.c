#include "scheduler/state/catalog/imports.h"

#include "common/store/layout.h"
#include "scheduler/state/encryption/vaults.h"

#define LEASE_S 120
#define ID_BYTES 12

static void keep_renewing(void *arg)
{
    const Import *import = arg;
    while (coro_sleep(LEASE_S * 1000 / 6)) {
        g_autoptr(GError) error = NULL;
        etcd_lease_renew(import->context->etcd, import->lease, &error);
    }
}

gboolean import_begin(Import *import, const SchedulerContext *context, const char *tenant,
                      Stored__ImageRef *image, Txn *txn, Arena *arena, GError **error)
{
    *import = (Import){ .context = context,
                        .vault = vaults_get(context->vaults, tenant, error),
                        .id = arena_take(arena, random_hex(ID_BYTES)) };
    import->folder = arena_take(arena, layout_image(tenant, import->id));
    import->key = key_named(arena, KEYS_IMPORTS, tenant, import->id);
    if (!import->vault || !(import->lease = etcd_lease_grant(context->etcd, LEASE_S, error)))
        return FALSE;
    Stored__Import record = STORED__IMPORT__INIT;
    record.version = FORMAT_VERSION;
    record.tenant = (char *)tenant;
    record.image = image;
    txn_put(txn, import->key, &record, import->lease);
    if ((import->revision = txn_commit(txn, context->etcd, error)))
        import->renewer = coro_start(keep_renewing, import);
    return import->revision != 0;
}

void import_end(const Import *import, Txn *txn)
{
    txn_require(txn, import->key, import->revision);
    txn_delete(txn, import->key, NULL);
}

gboolean import_check(const Import *import, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    return etcd_get(import->context->etcd, import->key, &stored__import__descriptor, arena, error) ||
           (!*error &&
            fail(error, ERR_UNAVAILABLE, "etcd was out of reach for too long meanwhile; try again"));
}

/* If the key is still there, the folder has been given up. Should this fail, the lease runs out. */
void import_clear(Import *import)
{
    if (!import->renewer)
        return;
    coro_stop(import->renewer);
    g_autoptr(GError) error = NULL;
    g_autoptr(Txn) txn = txn_new();
    txn_delete(txn, import->key, NULL);
    txn_commit(txn, import->context->etcd, &error);
}
