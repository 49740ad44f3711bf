#include "scheduler/state/vaults.h"

#include "common/loop/sync.h"

struct Vaults {
    Etcd *etcd;
    Store *store;
    Key master;
    GHashTable *by_tenant;
    Lock loading;
};

Vaults *vaults_new(Etcd *etcd, Store *store, const Key *master)
{
    Vaults *vaults = g_new0(Vaults, 1);
    *vaults = (Vaults){ etcd, store, *master, g_hash_table_new(g_str_hash, g_str_equal) };
    return vaults;
}

/* It is no error if another scheduler was first. */
static gboolean add_if_missing(Vaults *vaults, const char *key_name, const char *tenant, GError **error)
{
    g_auto(Key) key;
    key_generate(&key);
    g_autoptr(GBytes) wrapped =
        key_seal(&vaults->master, binary_from_string(tenant), (Binary){ KEY_BYTES, key.secret });
    Stored__DataKey record = STORED__DATA_KEY__INIT;
    record.version = FORMAT_VERSION;
    record.tenant = (char *)tenant;
    record.id = key.id;
    record.master_key_id = vaults->master.id;
    record.wrapped = binary_from_bytes(wrapped);

    g_autoptr(Txn) txn = txn_new();
    g_autoptr(GError) cause = NULL;
    txn_require(txn, key_name, 0);
    txn_put(txn, key_name, &record, 0);
    return txn_commit(txn, vaults->etcd, &cause) || error_is(cause, ERR_ABORTED) || fail_with(error, cause);
}

static gboolean load(Vaults *vaults, const char *tenant, Key *key, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const char *key_name = arena_printf(arena, KEYS_DATA_KEYS "%s", tenant);
    if (!add_if_missing(vaults, key_name, tenant, error))
        return FALSE;
    const Stored__DataKey *record =
        etcd_get(vaults->etcd, key_name, &stored__data_key__descriptor, arena, error);
    if (!record)
        return !*error && fail(error, ERR_UNAVAILABLE, "%s has vanished from etcd", key_name);
    if (!g_str_equal(record->master_key_id, vaults->master.id))
        return fail(error, ERR_PRECONDITION,
                    "this cluster's data is under master key %s, and master_key_file has %s",
                    record->master_key_id, vaults->master.id);
    g_autoptr(GBytes) secret = key_open(&vaults->master, binary_from_string(tenant), record->wrapped, error);
    return secret &&
           (key_init(key, binary_from_bytes(secret)) || fail(error, ERR_DAMAGED, "%s is damaged", key_name));
}

const Vault *vaults_get(Vaults *vaults, const char *tenant, GError **error)
{
    if (!g_hash_table_contains(vaults->by_tenant, tenant)) {
        g_autoptr(Held) held = lock_take(&vaults->loading);
        Vault vault = { vaults->store, g_intern_string(tenant) };
        if (!g_hash_table_contains(vaults->by_tenant, tenant) && load(vaults, tenant, &vault.key, error))
            g_hash_table_insert(vaults->by_tenant, (char *)vault.tenant, g_memdup2(&vault, sizeof vault));
    }
    return g_hash_table_lookup(vaults->by_tenant, tenant);
}
