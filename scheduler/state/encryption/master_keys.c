#include "scheduler/state/encryption/master_keys.h"

#include <sys/stat.h>

#include "common/base/log.h"
#include "common/loop/coro.h"
#include "torpor/stored/v1/trust.pb-c.h"

#define READ_EVERY_MS 1000
#define LEASE_S 10
/* How long to wait for the other schedulers to read their key files. */
#define TIMEOUT_MS (3 * READ_EVERY_MS)
#define POLL_MS 100

struct MasterKeys {
    Etcd *etcd;
    GHashTable *held; /* By id. */
    const Key *newest;
    const Config__Scheduler *config; /* NULL if it follows no file. */
    int64_t lease, renew_at;
    const Key *announced;
    ino_t read_inode; /* Of the file when it was last read, and the time of that. */
    time_t read_at;
};

static void hold(MasterKeys *master_keys, const Key *key)
{
    if (!g_hash_table_contains(master_keys->held, key->id)) {
        Key *copy = g_memdup2(key, sizeof *key);
        g_hash_table_insert(master_keys->held, copy->id, copy);
    }
    master_keys->newest = g_hash_table_lookup(master_keys->held, key->id);
}

MasterKeys *master_keys_new(Etcd *etcd, const Key *master)
{
    MasterKeys *master_keys = g_new0(MasterKeys, 1);
    *master_keys = (MasterKeys){ .etcd = etcd, .held = g_hash_table_new(g_str_hash, g_str_equal) };
    hold(master_keys, master);
    return master_keys;
}

static void hold_all(MasterKeys *master_keys, const Keyring *ring)
{
    for (size_t i = 0; i < ring->count; i++)
        hold(master_keys, &ring->keys[i]);
}

/* Passes over a file that has not changed, and over a pipe, which can be read only once. */
static gboolean read_file(MasterKeys *master_keys, GError **error)
{
    struct stat status;
    if (!master_keys->config || stat(master_keys->config->master_key_file, &status) < 0 ||
        !S_ISREG(status.st_mode) ||
        (status.st_ino == master_keys->read_inode && status.st_ctime < master_keys->read_at - 1))
        return TRUE;
    time_t now = time(NULL);
    g_auto(Keyring) ring = { 0 };
    if (!keyring_load(&ring, master_keys->config->master_key_file, error))
        return fail_in(error, "master_key_file: ");
    hold_all(master_keys, &ring);
    master_keys->read_inode = status.st_ino;
    master_keys->read_at = now;
    return TRUE;
}

static gboolean announce(MasterKeys *master_keys, GError **error)
{
    if (master_keys->newest == master_keys->announced && !deadline_passed(master_keys->renew_at))
        return TRUE;
    if (master_keys->lease && !etcd_lease_renew(master_keys->etcd, master_keys->lease, error)) {
        if (!error_is(*error, ERR_NOT_FOUND))
            return FALSE;
        g_clear_error(error);
        master_keys->lease = 0;
        master_keys->announced = NULL;
    }
    master_keys->renew_at = deadline_in(LEASE_S * 1000 / 4);
    const Key *newest = master_keys->newest;
    if (newest == master_keys->announced)
        return TRUE;
    if (!master_keys->lease && !(master_keys->lease = etcd_lease_grant(master_keys->etcd, LEASE_S, error)))
        return FALSE;
    Stored__Keyring record = STORED__KEYRING__INIT;
    record.version = FORMAT_VERSION;
    record.scheduler = master_keys->config->name;
    record.newest_key_id = (char *)newest->id;
    g_autofree char *who = g_strconcat(master_keys->config->name, " ", master_keys->config->listen, NULL);
    g_autofree char *digest = digest_hex(binary_from_string(who)),
                    *key = g_strconcat(KEYS_KEYRINGS, digest, NULL);
    g_autoptr(Txn) txn = txn_new();
    txn_put(txn, key, &record, master_keys->lease);
    master_keys->announced = txn_commit(txn, master_keys->etcd, error) ? newest : NULL;
    return master_keys->announced != NULL;
}

/* An outage of etcd is logged elsewhere. */
static void keep_following(void *master_keys)
{
    for (gboolean complained = FALSE; coro_sleep_to_beat(READ_EVERY_MS);) {
        g_autoptr(GError) error = NULL;
        g_autoptr(GError) outage = NULL;
        if (!read_file(master_keys, &error) && !complained)
            log_warning("%s", error->message);
        complained = error != NULL;
        announce(master_keys, &outage);
    }
}

void master_keys_follow(MasterKeys *master_keys, const Config__Scheduler *config, const Keyring *ring)
{
    master_keys->config = config;
    hold_all(master_keys, ring);
    for (;;) {
        g_autoptr(GError) error = NULL;
        /* An etcd that is full still serves reads, and so must its schedulers. */
        if (announce(master_keys, &error) || !error_is_transient(error))
            break;
        coro_sleep(POLL_MS);
    }
    coro_spawn(keep_following, master_keys);
}

const Key *master_keys_newest(const MasterKeys *master_keys)
{
    return master_keys->newest;
}

const Key *master_keys_find(MasterKeys *master_keys, const char *id, GError **error)
{
    if (!g_hash_table_contains(master_keys->held, id) && !read_file(master_keys, error))
        return NULL;
    const Key *key = g_hash_table_lookup(master_keys->held, id);
    if (!key)
        error_set(error, ERR_PRECONDITION,
                  "master_key_file lacks master key %s, which this cluster's data is under; its newest is %s",
                  id, master_keys->newest->id);
    return key;
}

static gboolean check_agrees(void *newest, const EtcdPair *pair, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const char *id = ((const Key *)newest)->id;
    const Stored__Keyring *record = etcd_decode(pair, &stored__keyring__descriptor, arena, error);
    return record &&
           (g_str_equal(record->newest_key_id, id) ||
            fail(error, ERR_PRECONDITION,
                 "the newest master key of scheduler %s is %s, and that of the one that answers is %s; give "
                 "every scheduler the same master_key_file",
                 record->scheduler, record->newest_key_id, id));
}

const Key *master_keys_agree(MasterKeys *master_keys, GError **error)
{
    for (int64_t deadline = deadline_in(TIMEOUT_MS); read_file(master_keys, error); g_clear_error(error)) {
        const Key *newest = master_keys->newest;
        if (etcd_scan(master_keys->etcd, KEYS_KEYRINGS, NULL, check_agrees, (void *)newest, error))
            return newest;
        if (!error_is(*error, ERR_PRECONDITION) || deadline_passed(deadline) || !coro_sleep(POLL_MS))
            break;
    }
    return NULL;
}
