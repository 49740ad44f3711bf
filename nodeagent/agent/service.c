#include "nodeagent/agent/service.h"

#include "common/base/text.h"
#include "nodeagent/agent/exec.h"

/* A scheduler can know that the node is ready a moment before the node does. */
#define READY_PATIENCE_MS 2000

static const Cluster__Empty empty = CLUSTER__EMPTY__INIT;

static gboolean await_ready(Node *node, GError **error)
{
    for (int64_t deadline = deadline_in(READY_PATIENCE_MS); !node->registered || node->fenced;)
        if (!cond_wait(&node->changed, deadline))
            return fail(error, ERR_UNAVAILABLE, "it has no lease");
    return TRUE;
}

static Instance *find(const Node *node, const Cluster__Instance *instance)
{
    return instance ? instance_find(node, instance->id) : NULL;
}

static size_t count_placed(const Node *node)
{
    size_t count = 0;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, node->instances);
    for (void *value; g_hash_table_iter_next(&iterator, NULL, &value);) {
        const Instance *instance = value;
        count += instance->assignment->epoch ? !instance->stale && !instance->paused
                                             : lock_is_held(&instance->turn);
    }
    return count;
}

static gboolean check_assignment(const Stored__Assignment *assignment, GError **error)
{
    if (!assignment || !assignment->spec || !assignment->spec->resources ||
        assignment->code_digest[strspn(assignment->code_digest, "0123456789abcdef")])
        return fail(error, ERR_INVALID, "the assignment is malformed");
    return name_check("runner", assignment->id, error) && name_check("tenant", assignment->tenant, error);
}

static gboolean start_runner(RpcCall *call, void *context, GError **error)
{
    Node *node = context;
    const Cluster__StartRunnerRequest *request = rpc_request(call);
    if (!check_assignment(request->assignment, error) || !await_ready(node, error))
        return FALSE;
    g_autoptr(Instance) instance = instance_obtain(node, request->assignment);
    /* Schedulers count too, but a burst outruns their pictures. */
    if (!instance->assignment->epoch && !lock_is_held(&instance->turn) &&
        count_placed(node) >= node->config->max_runners)
        return fail(error, ERR_EXHAUSTED, "it has its limit of %u runners", node->config->max_runners);
    return instance_start(instance, request, error) && rpc_reply(call, &empty);
}

typedef struct {
    RpcCall *call;
    Instance *instance;
    GError **error;
} Snapshotting;

static void take_snapshot(void *arg)
{
    const Snapshotting *job = arg;
    const Stored__SnapshotRef *snapshot =
        instance_snapshot(job->instance, rpc_request(job->call), job->error);
    if (snapshot)
        rpc_reply(job->call, snapshot);
}

static gboolean snapshot_runner(RpcCall *call, void *node, GError **error)
{
    const Cluster__SnapshotRunnerRequest *request = rpc_request(call);
    if (!await_ready(node, error))
        return FALSE;
    g_autoptr(Instance) instance = find(node, request->instance);
    if (!instance)
        return fail(error, ERR_NOT_FOUND, "the instance is not here");
    /* Out of reach of the call's cancellation: if this scheduler dies, another asks for the result. */
    coro_join(coro_start(take_snapshot, &(Snapshotting){ call, instance, error }));
    return !*error;
}

static gboolean stop_runner(RpcCall *call, void *node, GError **error)
{
    const Cluster__StopRunnerRequest *request = rpc_request(call);
    g_autoptr(Instance) instance = find(node, request->instance);
    if (instance && !instance_stop(instance, request->instance->epoch, request->remove_disk, error))
        return FALSE;
    network_flush_ended(((Node *)node)->network); /* The machine may be switched off next. */
    return rpc_reply(call, &empty);
}

static gboolean refresh_grant(RpcCall *call, void *node, GError **error)
{
    const Cluster__Instance *instance = rpc_request(call);
    return network_grant(((Node *)node)->network, instance->id, NULL, error) && rpc_reply(call, &empty);
}

static gboolean flush_audit(RpcCall *call, void *node, GError **error)
{
    network_flush(((Node *)node)->network);
    return rpc_reply(call, &empty);
}

static gboolean exec(RpcCall *call, void *node, GError **error)
{
    const Cluster__NodeExecRequest *first = rpc_receive(call, rpc_arena(call), error);
    if (!first || !first->request || first->request->message_case != API__EXEC_REQUEST__MESSAGE_START ||
        !first->request->start->n_command)
        return !*error && fail(error, ERR_INVALID, "the first message must start a command");
    g_autoptr(Instance) instance = find(node, first->instance);
    if (!instance || !instance_is_running(instance, first->instance->epoch))
        return fail(error, ERR_ABORTED, "the runner is not running here");
    return exec_run(call, instance, first->request->start, error);
}

const RpcRoute service_routes[] = {
    { "StartRunner", start_runner },
    { "SnapshotRunner", snapshot_runner },
    { "StopRunner", stop_runner },
    { "Exec", exec, .streamed_requests = TRUE },
    { "RefreshGrant", refresh_grant },
    { "FlushAudit", flush_audit },
    { NULL },
};
