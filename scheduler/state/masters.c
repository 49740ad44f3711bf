#include "scheduler/state/masters.h"

#include "common/base/log.h"
#include "common/loop/coro.h"
#include "torpor/stored/v1/trust.pb-c.h"

#define READ_EVERY_MS 1000
#define LEASE_S 10
/* For the others to read their files. */
#define PATIENCE_MS (3 * READ_EVERY_MS)
#define POLL_MS 100

struct Masters {
    Etcd *etcd;
    GHashTable *held; /* By id. */
    const Key *newest;
    const Config__Scheduler *config; /* NULL if it follows no file. */
    int64_t lease, renew_at;
    const Key *announced;
};

static void hold(Masters *masters, const Key *key)
{
    if (!g_hash_table_contains(masters->held, key->id)) {
        Key *copy = g_memdup2(key, sizeof *key);
        g_hash_table_insert(masters->held, copy->id, copy);
    }
    masters->newest = g_hash_table_lookup(masters->held, key->id);
}

Masters *masters_new(Etcd *etcd, const Key *master)
{
    Masters *masters = g_new0(Masters, 1);
    *masters = (Masters){ etcd, g_hash_table_new(g_str_hash, g_str_equal) };
    hold(masters, master);
    return masters;
}

static void hold_all(Masters *masters, const Keyring *ring)
{
    for (size_t i = 0; i < ring->count; i++)
        hold(masters, &ring->keys[i]);
}

/* A pipe can be read only once. */
static gboolean read_file(Masters *masters, GError **error)
{
    if (!masters->config || !g_file_test(masters->config->master_key_file, G_FILE_TEST_IS_REGULAR))
        return TRUE;
    g_auto(Keyring) ring = { 0 };
    if (!keyring_load(&ring, masters->config->master_key_file, error))
        return fail_in(error, "master_key_file: ");
    hold_all(masters, &ring);
    return TRUE;
}

static gboolean announce(Masters *masters, GError **error)
{
    if (masters->newest == masters->announced && !deadline_passed(masters->renew_at))
        return TRUE;
    if (masters->lease && !etcd_lease_renew(masters->etcd, masters->lease, error)) {
        if (!error_is(*error, ERR_NOT_FOUND))
            return FALSE;
        g_clear_error(error);
        masters->lease = 0;
        masters->announced = NULL;
    }
    masters->renew_at = deadline_in(LEASE_S * 1000 / 4);
    const Key *newest = masters->newest;
    if (newest == masters->announced)
        return TRUE;
    if (!masters->lease && !(masters->lease = etcd_lease_grant(masters->etcd, LEASE_S, error)))
        return FALSE;
    Stored__Keyring record = STORED__KEYRING__INIT;
    record.version = FORMAT_VERSION;
    record.scheduler = masters->config->name;
    record.newest_key_id = (char *)newest->id;
    g_autofree char *who = g_strconcat(masters->config->name, " ", masters->config->listen, NULL);
    g_autofree char *digest = digest_hex(binary_from_string(who)),
                    *key = g_strconcat(KEYS_KEYRINGS, digest, NULL);
    g_autoptr(Txn) txn = txn_new();
    txn_put(txn, key, &record, masters->lease);
    masters->announced = txn_commit(txn, masters->etcd, error) ? newest : NULL;
    return masters->announced != NULL;
}

/* An outage of etcd is logged elsewhere. */
static void keep_following(void *masters)
{
    for (gboolean complained = FALSE; coro_sleep(READ_EVERY_MS);) {
        g_autoptr(GError) error = NULL;
        g_autoptr(GError) outage = NULL;
        if (!read_file(masters, &error) && !complained)
            log_warning("%s", error->message);
        complained = error != NULL;
        announce(masters, &outage);
    }
}

void masters_follow(Masters *masters, const Config__Scheduler *config, const Keyring *ring)
{
    masters->config = config;
    hold_all(masters, ring);
    for (;;) {
        g_autoptr(GError) error = NULL;
        /* An etcd that is full still serves reads, and so must its schedulers. */
        if (announce(masters, &error) || !error_is_transient(error))
            break;
        coro_sleep(POLL_MS);
    }
    coro_spawn(keep_following, masters);
}

const Key *masters_newest(const Masters *masters)
{
    return masters->newest;
}

const Key *masters_find(Masters *masters, const char *id, GError **error)
{
    if (!g_hash_table_contains(masters->held, id) && !read_file(masters, error))
        return NULL;
    const Key *key = g_hash_table_lookup(masters->held, id);
    if (!key)
        error_set(error, ERR_PRECONDITION,
                  "master_key_file lacks master key %s, which this cluster's data is under; its newest is %s",
                  id, masters->newest->id);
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

const Key *masters_agree(Masters *masters, GError **error)
{
    for (int64_t deadline = deadline_in(PATIENCE_MS); read_file(masters, error); g_clear_error(error)) {
        const Key *newest = masters->newest;
        if (etcd_scan(masters->etcd, KEYS_KEYRINGS, NULL, check_agrees, (void *)newest, error))
            return newest;
        if (!error_is(*error, ERR_PRECONDITION) || deadline_passed(deadline) || !coro_sleep(POLL_MS))
            break;
    }
    return NULL;
}
