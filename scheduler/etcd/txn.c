#include "scheduler/etcd/txn.h"

#include "common/loop/sync.h"
#include "proto/limits.h"
#include "scheduler/etcd/gateway.h"

/* A second request is prepared while etcd syncs the first. More would only make the groups smaller. */
#define SENDERS 2
/* etcd takes 128 operations, counted across the two levels, and 1.5 MiB in a request. */
#define GROUP_MEMBERS 64
#define GROUP_BYTES MIB
#define OPERATION_BYTES 512

struct Txn {
    json_t *request, *conditions, *writes;
    size_t bytes;
    gboolean has_range; /* Among its conditions. Those are judged before any write of its group is made. */
    /* While it waits in a group. */
    Cond ended;
    int64_t revision;
    GError *error;
};

Txn *txn_new(void)
{
    Txn *txn = g_new0(Txn, 1);
    txn->conditions = json_array();
    txn->writes = json_array();
    txn->request = json_pack("{so so}", "compare", txn->conditions, "success", txn->writes);
    return txn;
}

void txn_free(Txn *txn)
{
    json_decref(txn->request);
    g_clear_error(&txn->error);
    g_free(txn);
}

void txn_require(Txn *txn, const char *key, int64_t revision)
{
    json_array_append_new(txn->conditions,
                          json_pack("{so ss sI}", "key", gateway_bytes(binary_from_string(key)), "target",
                                    "MOD", "mod_revision", (json_int_t)revision));
    txn->bytes += OPERATION_BYTES;
}

static void require_older(Txn *txn, const char *prefix, const char *target, const char *field,
                          int64_t revision)
{
    g_autoptr(Arena) arena = arena_new();
    json_t *condition = gateway_range(prefix, etcd_prefix_end(arena, prefix));
    json_object_update_new(condition, json_pack("{ss ss sI}", "target", target, "result", "LESS", field,
                                                (json_int_t)revision + 1));
    json_array_append_new(txn->conditions, condition);
    txn->has_range = TRUE;
}

void txn_require_none_made(Txn *txn, const char *prefix, int64_t revision)
{
    require_older(txn, prefix, "CREATE", "create_revision", revision);
}

void txn_require_none_changed(Txn *txn, const char *prefix, int64_t revision)
{
    require_older(txn, prefix, "MOD", "mod_revision", revision);
}

void txn_put(Txn *txn, const char *key, const void *record, int64_t lease)
{
    g_autoptr(GBytes) value = message_encode(record);
    json_array_append_new(txn->writes, json_pack("{s{so so so}}", "request_put", "key",
                                                 gateway_bytes(binary_from_string(key)), "value",
                                                 gateway_bytes(binary_from_bytes(value)), "lease",
                                                 json_sprintf("%" G_GINT64_FORMAT, lease)));
    txn->bytes += OPERATION_BYTES + g_bytes_get_size(value);
}

void txn_delete(Txn *txn, const char *from, const char *to)
{
    json_array_append_new(txn->writes, json_pack("{so}", "request_delete_range", gateway_range(from, to)));
    txn->bytes += OPERATION_BYTES;
}

void txn_include(Txn *txn, const Txn *other)
{
    json_array_extend(txn->conditions, other->conditions);
    json_array_extend(txn->writes, other->writes);
    txn->bytes += other->bytes;
    txn->has_range |= other->has_range;
}

gboolean txn_has_writes(const Txn *txn)
{
    return json_array_size(txn->writes) > 0;
}

static int64_t judge(const json_t *outcome, int64_t revision, gboolean repeated, GError **error)
{
    if (json_is_true(json_object_get(outcome, "succeeded")))
        return revision;
    if (repeated) /* It may have lost to its own first copy. */
        error_set(error, ERR_UNAVAILABLE,
                  "the connection to etcd broke during a write, which may have been made");
    else
        error_set(error, ERR_ABORTED, "another write came first");
    return 0;
}

int64_t txn_commit(Txn *txn, Etcd *etcd, GError **error)
{
    gboolean repeated = FALSE;
    g_autoptr(json_t) response = gateway_call(etcd, "kv/txn", txn->request, &repeated, error);
    return response ? judge(response, gateway_revision(response), repeated, error) : 0;
}

/* Each member is a nested transaction, so it succeeds or fails by itself. One alone is sent as it is, since
 * the gateway parses the request once more for each level. */
static void send_group(Etcd *etcd)
{
    g_autoptr(GPtrArray) group = g_ptr_array_new();
    json_t *members = json_array();
    size_t bytes = 0;
    for (Txn *txn; group->len < GROUP_MEMBERS && (txn = g_queue_peek_head(&etcd->waiting));) {
        bytes += txn->bytes;
        if (group->len && bytes > GROUP_BYTES)
            break;
        g_ptr_array_add(group, g_queue_pop_head(&etcd->waiting));
        json_array_append_new(members, json_pack("{sO}", "request_txn", txn->request));
    }

    gboolean repeated = FALSE, alone = group->len == 1;
    g_autoptr(GError) error = NULL;
    g_autoptr(json_t) nested = json_pack("{so}", "success", members);
    g_autoptr(json_t) response =
        gateway_call(etcd, "kv/txn", alone ? ((Txn *)group->pdata[0])->request : nested, &repeated, &error);
    for (guint i = 0; i < group->len; i++) {
        Txn *txn = group->pdata[i];
        const json_t *outcome =
            alone
                ? response
                : json_object_get(json_array_get(json_object_get(response, "responses"), i), "response_txn");
        if (response)
            txn->revision = judge(outcome, gateway_revision(response), repeated, &txn->error);
        else
            txn->error = g_error_copy(error);
        cond_broadcast(&txn->ended);
    }
}

static void send_groups(void *arg)
{
    Etcd *etcd = arg;
    while (etcd->waiting.length)
        send_group(etcd);
    etcd->senders--;
}

int64_t txn_commit_grouped(Txn *txn, Etcd *etcd, GError **error)
{
    if (txn->has_range)
        return txn_commit(txn, etcd, error);
    g_queue_push_tail(&etcd->waiting, txn);
    if (etcd->senders < SENDERS) {
        etcd->senders++;
        coro_spawn(send_groups, etcd);
    }
    cond_wait_through(&txn->ended);
    if (txn->error)
        g_propagate_error(error, g_steal_pointer(&txn->error));
    return txn->revision;
}
