/* The signing key's record names the region's present master key. Whoever writes a data key requires that
 * record to be unchanged. So once a rotation has moved it, no key can appear under an older master key. */
#include "scheduler/state/encryption/vaults.h"

#include "common/loop/sync.h"

struct Vaults {
    Etcd *etcd;
    Store *store;
    MasterKeys *master_keys;
    GHashTable *by_tenant;
    Lock loading;
};

/* A master key, and the revision at which the signing key's record names it. */
typedef struct {
    const Key *master;
    int64_t revision;
} CurrentMasterKey;

Vaults *vaults_new(Etcd *etcd, Store *store, const Key *master)
{
    Vaults *vaults = g_new0(Vaults, 1);
    *vaults = (Vaults){ .etcd = etcd,
                        .store = store,
                        .master_keys = master_keys_new(etcd, master),
                        .by_tenant = g_hash_table_new(g_str_hash, g_str_equal) };
    return vaults;
}

MasterKeys *vaults_master_keys(const Vaults *vaults)
{
    return vaults->master_keys;
}

static Binary wrap(const Key *master, const char *purpose, Binary secret, Arena *arena)
{
    g_autoptr(GBytes) sealed = key_seal(master, binary_from_string(purpose), secret);
    return binary_keep(arena, sealed);
}

static GBytes *unwrap(const Vaults *vaults, const char *master_key_id, const char *purpose, Binary wrapped,
                      GError **error)
{
    const Key *master = master_keys_find(vaults->master_keys, master_key_id, error);
    return master ? key_open(master, binary_from_string(purpose), wrapped, error) : NULL;
}

/* ERR_UNAVAILABLE if another write came first. Returns the revision. */
static int64_t commit(const Vaults *vaults, const char *key_name, int64_t revision, const void *record,
                      CurrentMasterKey current, GError **error)
{
    g_autoptr(Txn) txn = txn_new();
    txn_require(txn, KEY_SIGNING, current.revision);
    txn_require(txn, key_name, revision);
    txn_put(txn, key_name, record, 0);
    int64_t made = txn_commit(txn, vaults->etcd, error);
    if (error_is(*error, ERR_ABORTED))
        error_recode(error, ERR_UNAVAILABLE);
    return made;
}

/* ---- Loading */

static gboolean find_current_master_key(const Vaults *vaults, CurrentMasterKey *current, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const Stored__SigningKey *record = etcd_get_with_revision(
        vaults->etcd, KEY_SIGNING, &stored__signing_key__descriptor, &current->revision, arena, error);
    if (*error)
        return FALSE;
    current->master = record ? master_keys_find(vaults->master_keys, record->master_key_id, error)
                             : master_keys_newest(vaults->master_keys);
    return current->master != NULL;
}

typedef void *(*DraftFunc)(const Key *master, const char *purpose, Arena *arena);

/* Returns what etcd has, which is a new record unless another scheduler was first. */
static void *read_or_create(const Vaults *vaults, const char *key_name, const MessageType *type,
                            DraftFunc draft, const char *purpose, Arena *arena, GError **error)
{
    void *record = etcd_get(vaults->etcd, key_name, type, arena, error);
    CurrentMasterKey current = { 0 };
    for (int attempt = 0; !record && !*error && find_current_master_key(vaults, &current, error); attempt++) {
        g_autoptr(GError) cause = NULL;
        record = draft(current.master, purpose, arena);
        if (commit(vaults, key_name, 0, record, current, &cause))
            break;
        record = etcd_get(vaults->etcd, key_name, type, arena, error);
        if (!record && !*error && attempt) /* The first may have met a rotation. */
            g_propagate_error(error, g_steal_pointer(&cause));
    }
    return record;
}

static void *draft_data_key(const Key *master, const char *tenant, Arena *arena)
{
    g_auto(Key) fresh;
    key_generate(&fresh);
    Stored__DataKey *draft = message_new(arena, &stored__data_key__descriptor);
    draft->version = FORMAT_VERSION;
    draft->tenant = (char *)tenant;
    draft->id = arena_strdup(arena, fresh.id);
    draft->master_key_id = (char *)master->id;
    draft->wrapped = wrap(master, tenant, (Binary){ KEY_BYTES, fresh.secret }, arena);
    return draft;
}

static void *draft_signing_key(const Key *master, const char *purpose, Arena *arena)
{
    g_autoptr(GBytes) fresh = jwt_key_generate();
    Stored__SigningKey *draft = message_new(arena, &stored__signing_key__descriptor);
    draft->version = FORMAT_VERSION;
    draft->master_key_id = (char *)master->id;
    draft->wrapped = wrap(master, purpose, binary_from_bytes(fresh), arena);
    return draft;
}

static gboolean load(Vaults *vaults, const char *tenant, Key *key, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const char *key_name = arena_printf(arena, KEYS_DATA_KEYS "%s", tenant);
    const Stored__DataKey *record =
        read_or_create(vaults, key_name, &stored__data_key__descriptor, draft_data_key, tenant, arena, error);
    g_autoptr(GBytes) secret =
        record ? unwrap(vaults, record->master_key_id, tenant, record->wrapped, error) : NULL;
    return secret &&
           (key_init(key, binary_from_bytes(secret)) || fail(error, ERR_DAMAGED, "%s is damaged", key_name));
}

const JwtKey *vaults_load_signing_key(Vaults *vaults, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const Stored__SigningKey *record = read_or_create(vaults, KEY_SIGNING, &stored__signing_key__descriptor,
                                                      draft_signing_key, KEY_SIGNING, arena, error);
    g_autoptr(GBytes) der =
        record ? unwrap(vaults, record->master_key_id, KEY_SIGNING, record->wrapped, error) : NULL;
    return der ? jwt_key_load(binary_from_bytes(der), error) : NULL;
}

const Vault *vaults_get(Vaults *vaults, const char *tenant, GError **error)
{
    if (!g_hash_table_contains(vaults->by_tenant, tenant)) {
        g_autoptr(Held) held = lock_take(&vaults->loading);
        Vault vault = { .store = vaults->store, .tenant = g_intern_string(tenant) };
        if (!g_hash_table_contains(vaults->by_tenant, tenant) && load(vaults, tenant, &vault.key, error))
            g_hash_table_insert(vaults->by_tenant, (char *)vault.tenant, g_memdup2(&vault, sizeof vault));
        else if (error &&
                 error_is(*error, ERR_PRECONDITION)) /* No runner is to fail for one scheduler's file. */
            error_recode(error, ERR_UNAVAILABLE);
    }
    return g_hash_table_lookup(vaults->by_tenant, tenant);
}

static gboolean check_data_key(void *master_keys, const EtcdPair *pair, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const Stored__DataKey *record = etcd_decode(pair, &stored__data_key__descriptor, arena, error);
    return record && master_keys_find(master_keys, record->master_key_id, error);
}

gboolean vaults_check(Vaults *vaults, GError **error)
{
    return find_current_master_key(vaults, &(CurrentMasterKey){ 0 }, error) &&
           etcd_scan(vaults->etcd, KEYS_DATA_KEYS, NULL, check_data_key, vaults->master_keys, error);
}

/* ---- Rotating */

typedef struct {
    const Vaults *vaults;
    CurrentMasterKey current;
    uint32_t rewrapped;
} Rotation;

static gboolean rewrap(Rotation *rotation, const char *purpose, char **master_key_id, Binary *wrapped,
                       Arena *arena, GError **error)
{
    g_autoptr(GBytes) secret = unwrap(rotation->vaults, *master_key_id, purpose, *wrapped, error);
    if (!secret)
        return FALSE;
    *master_key_id = (char *)rotation->current.master->id;
    *wrapped = wrap(rotation->current.master, purpose, binary_from_bytes(secret), arena);
    rotation->rewrapped++;
    return TRUE;
}

static gboolean record_master_key(Rotation *rotation, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    CurrentMasterKey *current = &rotation->current;
    Stored__SigningKey *record =
        etcd_get_with_revision(rotation->vaults->etcd, KEY_SIGNING, &stored__signing_key__descriptor,
                               &current->revision, arena, error);
    if (!record)
        return !*error && fail(error, ERR_DAMAGED, KEY_SIGNING " has vanished from etcd");
    return g_str_equal(record->master_key_id, current->master->id) ||
           (rewrap(rotation, KEY_SIGNING, &record->master_key_id, &record->wrapped, arena, error) &&
            (current->revision =
                 commit(rotation->vaults, KEY_SIGNING, current->revision, record, *current, error)));
}

static gboolean rotate_data_key(void *arg, const EtcdPair *pair, GError **error)
{
    Rotation *rotation = arg;
    g_autoptr(Arena) arena = arena_new();
    const char *tenant = pair->key + strlen(KEYS_DATA_KEYS);
    Stored__DataKey *record = etcd_decode(pair, &stored__data_key__descriptor, arena, error);
    if (!record || g_str_equal(record->master_key_id, rotation->current.master->id))
        return record != NULL;
    return (rewrap(rotation, tenant, &record->master_key_id, &record->wrapped, arena, error) &&
            commit(rotation->vaults, pair->key, pair->revision, record, rotation->current, error)) ||
           fail_in(error, "the key of tenant %s: ", tenant);
}

const char *vaults_rotate(Vaults *vaults, uint32_t *rewrapped, GError **error)
{
    Rotation rotation = { .vaults = vaults,
                          .current = { .master = master_keys_agree(vaults->master_keys, error) } };
    if (!rotation.current.master || !record_master_key(&rotation, error) ||
        !etcd_scan(vaults->etcd, KEYS_DATA_KEYS, NULL, rotate_data_key, &rotation, error))
        return NULL;
    *rewrapped = rotation.rewrapped;
    return rotation.current.master->id;
}
