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

/* Stores the record unless another scheduler was first, and returns what etcd then has. */
static void *settle(const Vaults *vaults, const char *key_name, const ProtobufCMessage *record, Arena *arena,
                    GError **error)
{
    g_autoptr(Txn) txn = txn_new();
    txn_require(txn, key_name, 0);
    txn_put(txn, key_name, record, 0);
    if (!txn_commit(txn, vaults->etcd, error) && !error_is(*error, ERR_ABORTED))
        return NULL;
    g_clear_error(error);
    void *settled = etcd_get(vaults->etcd, key_name, record->descriptor, arena, error);
    if (!settled && !*error)
        error_set(error, ERR_UNAVAILABLE, "%s has vanished from etcd", key_name);
    return settled;
}

static GBytes *unwrap(const Vaults *vaults, const char *master_key_id, const char *context, Binary wrapped,
                      GError **error)
{
    if (g_str_equal(master_key_id, vaults->master.id))
        return key_open(&vaults->master, binary_from_string(context), wrapped, error);
    error_set(error, ERR_PRECONDITION,
              "this cluster's data is under master key %s, and master_key_file has %s", master_key_id,
              vaults->master.id);
    return NULL;
}

static gboolean load(Vaults *vaults, const char *tenant, Key *key, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_auto(Key) fresh;
    key_generate(&fresh);
    g_autoptr(GBytes) wrapped =
        key_seal(&vaults->master, binary_from_string(tenant), (Binary){ KEY_BYTES, fresh.secret });
    Stored__DataKey draft = STORED__DATA_KEY__INIT;
    draft.version = FORMAT_VERSION;
    draft.tenant = (char *)tenant;
    draft.id = fresh.id;
    draft.master_key_id = vaults->master.id;
    draft.wrapped = binary_from_bytes(wrapped);

    const char *key_name = arena_printf(arena, KEYS_DATA_KEYS "%s", tenant);
    const Stored__DataKey *record = settle(vaults, key_name, &draft.base, arena, error);
    g_autoptr(GBytes) secret =
        record ? unwrap(vaults, record->master_key_id, tenant, record->wrapped, error) : NULL;
    return secret &&
           (key_init(key, binary_from_bytes(secret)) || fail(error, ERR_DAMAGED, "%s is damaged", key_name));
}

const JwtKey *vaults_load_signing_key(Vaults *vaults, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GBytes) fresh = jwt_key_generate();
    g_autoptr(GBytes) wrapped =
        key_seal(&vaults->master, binary_from_string(KEY_SIGNING), binary_from_bytes(fresh));
    Stored__SigningKey draft = STORED__SIGNING_KEY__INIT;
    draft.version = FORMAT_VERSION;
    draft.master_key_id = vaults->master.id;
    draft.wrapped = binary_from_bytes(wrapped);

    const Stored__SigningKey *record = settle(vaults, KEY_SIGNING, &draft.base, arena, error);
    g_autoptr(GBytes) der =
        record ? unwrap(vaults, record->master_key_id, KEY_SIGNING, record->wrapped, error) : NULL;
    return der ? jwt_key_load(binary_from_bytes(der), error) : NULL;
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
