#include "scheduler/simulator/services.h"

#include "common/base/text.h"
#include "common/store/backend.h"
#include "scheduler/simulator/database.h"
#include "scheduler/simulator/observer.h"
#include "scheduler/simulator/wire.h"
#include "snapshot/snapshot.h"

#define EXPIRY_CHECK_US (500 * MS)
#define LOSS_CHANCE 0.0005

Services services;

/* ---- etcd */

typedef struct {
    const Etcd__WatchStart *start;
    Arena *arena;
    GQueue responses; /* That are yet to be sent. */
    Cond changed;
} Watch;

static GQueue watches;

static gboolean check_up(GError **error)
{
    return world.now >= services.etcd_back_at || fail(error, ERR_UNAVAILABLE, "etcd is away");
}

static gboolean answer(RpcCall *call, const void *response, GError **error)
{
    return response &&
           (world.is_stormy && chance(LOSS_CHANCE) ? fail(error, ERR_UNAVAILABLE, "the answer is lost")
                                                   : rpc_reply(call, response));
}

static gboolean serve_txn(RpcCall *call, void *unused, GError **error)
{
    return check_up(error) &&
           answer(call, database_transact(rpc_request(call), rpc_arena(call), error), error);
}

static gboolean serve_compact(RpcCall *call, void *unused, GError **error)
{
    return check_up(error) &&
           answer(call, database_compact(rpc_request(call), rpc_arena(call), error), error);
}

static gboolean serve_grant(RpcCall *call, void *unused, GError **error)
{
    return check_up(error) && answer(call, database_grant(rpc_request(call), rpc_arena(call)), error);
}

static gboolean serve_renew(RpcCall *call, void *unused, GError **error)
{
    return check_up(error) && answer(call, database_renew(rpc_request(call), rpc_arena(call)), error);
}

static void tell(Watch *watch, Etcd__WatchResponse *response)
{
    if (!response)
        return;
    g_queue_push_tail(&watch->responses, response);
    cond_broadcast(&watch->changed);
}

static gboolean serve_watch(RpcCall *call, void *unused, GError **error)
{
    Watch watch = { ((Etcd__WatchRequest *)rpc_request(call))->start, rpc_arena(call) };
    if (!check_up(error))
        return FALSE;
    tell(&watch, database_catch_up(watch.start, watch.arena));
    g_queue_push_tail(&watches, &watch);
    while (watch.responses.length ? rpc_send(call, g_queue_pop_head(&watch.responses), NULL)
                                  : cond_wait(&watch.changed, FOREVER))
        ;
    g_queue_remove(&watches, &watch);
    g_queue_clear(&watch.responses);
    return fail(error, ERR_CANCELLED, "the watch has ended");
}

static void on_changes(const EtcdPair *changes, size_t count)
{
    observer_see_changes(changes, count);
    for (const GList *link = watches.head; link; link = link->next) {
        Watch *watch = link->data;
        tell(watch, database_tell(watch->start, changes, count, watch->arena));
    }
}

static void serve_etcd(void *unused)
{
    static const RpcRoute routes[] = {
        { "Txn", serve_txn },          { "Compact", serve_compact },
        { "LeaseGrant", serve_grant }, { "LeaseKeepAlive", serve_renew },
        { "Watch", serve_watch },      { NULL },
    };
    rpc_serve(&(RpcServerOptions){ ETCD_ADDRESS, .routes = routes }, NULL);
}

static void keep_expiring(void *unused)
{
    if (world.now < services.etcd_back_at + EXPIRY_CHECK_US)
        database_extend_leases();
    else
        database_expire_leases();
    world_at(world.now + EXPIRY_CHECK_US, NULL, keep_expiring, NULL);
}

/* ---- The store */

static GTree *objects;

static gboolean travel(const Process *from, const Process *to, GError **error)
{
    for (int64_t arrival = world_arrival(from, to) + between(0, 20 * MS); !deadline_passed(arrival);)
        coro_park(arrival);
    return (world.now >= services.store_back_at && !(world.is_stormy && chance(LOSS_CHANCE))) ||
           fail(error, ERR_UNAVAILABLE, "the store does not answer");
}

static gboolean put(Store *store, const char *key, Binary data, GError **error)
{
    if (!travel(world.current, NULL, error))
        return FALSE;
    g_tree_insert(objects, g_strdup(key), g_bytes_new(data.data, data.len));
    return travel(NULL, world.current, error);
}

static GBytes *get(Store *store, const char *key, StoreRange range, GError **error)
{
    GBytes *data = travel(world.current, NULL, error) ? services_peek(key) : NULL;
    if (data)
        return range.whole ? g_bytes_ref(data) : g_bytes_new_from_bytes(data, range.offset, range.length);
    if (!*error)
        error_set(error, ERR_NOT_FOUND, "there is no such object");
    return NULL;
}

static gboolean remove_object(Store *store, const char *key, GError **error)
{
    if (!travel(world.current, NULL, error))
        return FALSE;
    observer_see_deletion(key);
    g_tree_remove(objects, key);
    return TRUE;
}

static gboolean list(Store *store, const char *prefix, gboolean folders, GArray *items, GError **error)
{
    if (!travel(world.current, NULL, error))
        return FALSE;
    for (GTreeNode *at = g_tree_lower_bound(objects, prefix);
         at && g_str_has_prefix(g_tree_node_key(at), prefix); at = g_tree_node_next(at)) {
        const char *key = g_tree_node_key(at), *slash = strchr(key + strlen(prefix), '/');
        gboolean is_listed =
            items->len && g_str_has_prefix(key, g_array_index(items, StoreItem, items->len - 1).key);
        if (!folders)
            g_array_append_vals(items, &(StoreItem){ g_strdup(key), g_bytes_get_size(g_tree_node_value(at)) },
                                1);
        else if (slash && !is_listed)
            g_array_append_vals(items, &(StoreItem){ g_strndup(key, slash + 1 - key) }, 1);
    }
    return travel(NULL, world.current, error);
}

GBytes *services_peek(const char *key)
{
    return g_tree_lookup(objects, key);
}

/* The real one would bring the real HTTP client with it. */
Store *s3_store_open(const char *url, GError **error)
{
    g_assert_not_reached();
}

typeof(snapshot_mark) __wrap_snapshot_mark;

/* A simulated snapshot is one object. */
gboolean __wrap_snapshot_mark(const Vault *vault, const Stored__SnapshotRef *snapshot, GHashTable *names,
                              GError **error)
{
    g_hash_table_add(names, g_strdup(snapshot->map));
    return TRUE;
}

void services_start(void)
{
    static Store store = { put, get, remove_object, list };
    services.store = &store;
    objects = g_tree_new_full(text_compare, NULL, g_free, (GDestroyNotify)g_bytes_unref);
    database_start(on_changes);
    keep_expiring(NULL);
    world_spawn(process_new("etcd"), serve_etcd, NULL);
}
