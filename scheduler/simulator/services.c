#include "scheduler/simulator/services.h"

#include "common/base/text.h"
#include "common/store/backend.h"
#include "proto/limits.h"
#include "scheduler/etcd/quota_metric.h"
#include "scheduler/simulator/database.h"
#include "scheduler/simulator/observer.h"
#include "scheduler/simulator/wire.h"
#include "snapshot/snapshot.h"

#define EXPIRY_CHECK_US (500 * MS)
#define LOSS_CHANCE 0.0005
#define QUOTA_BYTES (2 * GIB)
#define FOREIGN_KEY "foreign"

Services services;

/* ---- etcd */

typedef struct {
    const Etcd__WatchStart *start;
    Arena *arena;
    GQueue responses; /* The responses that have not been sent yet. */
    Cond changed;
} Watch;

static Process *etcd;
static GQueue watches;
static gboolean is_file_full, has_alarm;
static int64_t filled_until;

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

static gboolean check_room(GError **error)
{
    has_alarm |= is_file_full;
    return !has_alarm || fail(error, ERR_EXHAUSTED, "etcdserver: mvcc: database space exceeded");
}

/* The transaction that takes etcd past its quota is made, and is answered with the refusal all the same. */
static gboolean serve_txn(RpcCall *call, void *unused, GError **error)
{
    if (!check_up(error) || (has_alarm && !check_room(error)))
        return FALSE;
    const Etcd__TxnResponse *response = database_transact(rpc_request(call), rpc_arena(call), error);
    return response && check_room(error) && answer(call, response, error);
}

static const Etcd__TxnResponse *transact_one(Etcd__Operation *operation, Arena *arena, GError **error)
{
    Etcd__TxnRequest request = ETCD__TXN_REQUEST__INIT;
    message_append(arena, &request, operations, operation);
    return database_transact(&request, arena, error);
}

static gboolean serve_range(RpcCall *call, void *unused, GError **error)
{
    Etcd__Operation operation = ETCD__OPERATION__INIT;
    operation.range = rpc_request(call);
    const Etcd__TxnResponse *response =
        check_up(error) ? transact_one(&operation, rpc_arena(call), error) : NULL;
    if (!response)
        return FALSE;
    response->outcomes[0]->page->header = response->header;
    return answer(call, response->outcomes[0]->page, error);
}

static gboolean serve_status(RpcCall *call, void *unused, GError **error)
{
    Etcd__MemberStatus status = ETCD__MEMBER_STATUS__INIT;
    status.header = database_header(rpc_arena(call));
    status.quota_bytes = QUOTA_BYTES;
    status.file_bytes = is_file_full ? QUOTA_BYTES : MIB;
    status.used_bytes = MIB;
    if (has_alarm)
        message_append(rpc_arena(call), &status, problems, "memberID:1 alarm:NOSPACE");
    return check_up(error) && answer(call, &status, error);
}

static gboolean serve_defragment(RpcCall *call, void *unused, GError **error)
{
    if (!check_up(error))
        return FALSE;
    is_file_full &= world.now < filled_until;
    return answer(call, &(Etcd__Unread)ETCD__UNREAD__INIT, error);
}

static gboolean serve_alarm(RpcCall *call, void *unused, GError **error)
{
    const Etcd__AlarmRequest *request = rpc_request(call);
    Etcd__AlarmResponse response = ETCD__ALARM_RESPONSE__INIT;
    if (!check_up(error))
        return FALSE;
    if (has_alarm)
        message_append(rpc_arena(call), &response, alarms,
                       message_new(rpc_arena(call), &etcd__raised_alarm__descriptor));
    if (has_alarm && request->action == ETCD__ALARM_REQUEST__ACTION__DEACTIVATE) {
        has_alarm = FALSE;
        world_count("etcd alarms cleared");
    }
    return answer(call, &response, error);
}

/* One key stands for all that the other program has written. */
static void write_foreign_key(void *is_put)
{
    g_autoptr(Arena) arena = arena_new();
    Etcd__Operation operation = ETCD__OPERATION__INIT;
    if (is_put) {
        operation.put = message_new(arena, &etcd__put__descriptor);
        operation.put->key = FOREIGN_KEY;
    } else {
        operation.delete_ = message_new(arena, &etcd__delete__descriptor);
        operation.delete_->key = FOREIGN_KEY;
    }
    g_autoptr(GError) ignored = NULL;
    transact_one(&operation, arena, &ignored);
}

void services_fill_etcd(int64_t end)
{
    if (is_file_full || world.now <= services.etcd_right_at)
        return;
    is_file_full = TRUE;
    filled_until = end;
    write_foreign_key(GINT_TO_POINTER(TRUE));
    world_at(end, NULL, write_foreign_key, NULL);
}

/* The simulated etcd tells its quota in its status. */
int64_t quota_metric_fetch(const Config__Etcd *config, size_t member, GError **error)
{
    g_assert_not_reached();
}

static gboolean serve_compact(RpcCall *call, void *unused, GError **error)
{
    return check_up(error) &&
           answer(call, database_compact(rpc_request(call), rpc_arena(call), error), error);
}

static gboolean serve_grant(RpcCall *call, void *unused, GError **error)
{
    return check_up(error) && check_room(error) &&
           answer(call, database_grant(rpc_request(call), rpc_arena(call)), error);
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
    Watch watch = { .start = ((Etcd__WatchRequest *)rpc_request(call))->start, .arena = rpc_arena(call) };
    if (!check_up(error))
        return FALSE;
    tell(&watch, database_catch_up(watch.start, watch.arena));
    g_queue_push_tail(&watches, &watch);
    g_autoptr(GError) ignored = NULL;
    while (watch.responses.length ? rpc_send(call, g_queue_pop_head(&watch.responses), &ignored)
                                  : cond_wait(&watch.changed, FOREVER))
        ;
    g_queue_remove(&watches, &watch);
    g_queue_clear(&watch.responses);
    return fail(error, ERR_CANCELLED, "the watch has ended");
}

static void tell_watches(const EtcdPair *changes, size_t count)
{
    for (const GList *link = watches.head; link; link = link->next) {
        Watch *watch = link->data;
        tell(watch, database_tell(watch->start, changes, count, watch->arena));
    }
}

static void on_changes(const EtcdPair *changes, size_t count)
{
    observer_see_changes(changes, count);
    tell_watches(changes, count);
}

static void serve_etcd(void *unused)
{
    static const RpcRoute routes[] = {
        { "Txn", serve_txn },          { "Compact", serve_compact },
        { "LeaseGrant", serve_grant }, { "LeaseKeepAlive", serve_renew },
        { "Watch", serve_watch },      { "Range", serve_range },
        { "Status", serve_status },    { "Defragment", serve_defragment },
        { "Alarm", serve_alarm },      { NULL },
    };
    g_autoptr(GError) ignored = NULL;
    rpc_serve(&(RpcServerOptions){ .address = ETCD_ADDRESS, .routes = routes }, &ignored);
}

static void restart_etcd(void)
{
    if (etcd)
        wire_kill(etcd, FALSE);
    g_queue_clear(&watches);
    database_extend_leases();
    world_spawn(etcd = process_new("etcd"), serve_etcd, NULL);
}

static void put_data_back(void *unused)
{
    database_put_back();
    restart_etcd();
}

gboolean services_replace_etcd(gboolean is_empty, int64_t end)
{
    if (is_file_full || has_alarm || world.now <= services.etcd_right_at)
        return FALSE;
    services.etcd_right_at = end;
    database_replace(is_empty, tell_watches);
    restart_etcd();
    world_at(end, NULL, put_data_back, NULL);
    return TRUE;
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
            g_array_append_vals(
                items,
                &(StoreItem){ .key = g_strdup(key), .size_bytes = g_bytes_get_size(g_tree_node_value(at)) },
                1);
        else if (slash && !is_listed)
            g_array_append_vals(items, &(StoreItem){ .key = g_strndup(key, slash + 1 - key) }, 1);
    }
    return travel(NULL, world.current, error);
}

GBytes *services_peek(const char *key)
{
    return g_tree_lookup(objects, key);
}

/* The real function would link the real S3 client into the simulator. */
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
    static Store store = { .put = put, .get = get, .remove = remove_object, .list = list };
    services.store = &store;
    objects = g_tree_new_full(text_compare, NULL, g_free, (GDestroyNotify)g_bytes_unref);
    database_start(on_changes);
    keep_expiring(NULL);
    restart_etcd();
}
