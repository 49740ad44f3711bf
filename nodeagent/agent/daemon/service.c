#include "nodeagent/agent/daemon/service.h"

#include "common/base/text.h"
#include "nodeagent/agent/actions/hibernate.h"
#include "nodeagent/agent/actions/start.h"
#include "nodeagent/agent/actions/stop.h"
#include "nodeagent/agent/actions/swap.h"
#include "nodeagent/agent/instance/activity.h"
#include "nodeagent/agent/instance/membership.h"
#include "nodeagent/agent/instance/quiesce.h"
#include "nodeagent/agent/instance/report.h"
#include "nodeagent/agent/node/health.h"
#include "nodeagent/agent/node/set_aside.h"
#include "nodeagent/agent/running/calls.h"
#include "nodeagent/agent/running/output.h"
#include "nodeagent/agent/running/upload.h"
#include "nodeagent/agent/space/admission.h"
#include "nodeagent/wire/launch.h"

/* A scheduler can know that the node is ready a moment before the node does. */
#define READY_TIMEOUT_MS 2000

static const Cluster__Empty empty = CLUSTER__EMPTY__INIT;

static gboolean await_ready(Node *node, GError **error)
{
    for (int64_t deadline = deadline_in(READY_TIMEOUT_MS); !node->registered || node->fenced;)
        if (!cond_wait(&node->changed, deadline))
            return fail(error, ERR_UNAVAILABLE, "it has no lease");
    return TRUE;
}

static Instance *find(const Node *node, const Cluster__Instance *instance)
{
    return instance ? instance_find(node, instance->id) : NULL;
}

static gboolean check_assignment(const Stored__Assignment *assignment, GError **error)
{
    if (!assignment || !assignment->spec || !assignment->spec->resources || !assignment->spec->idle)
        return fail(error, ERR_INVALID, "the assignment is malformed");
    return name_check("runner", assignment->id, error) && name_check("tenant", assignment->tenant, error);
}

static gboolean start_runner(RpcCall *call, void *context, GError **error)
{
    Node *node = context;
    const Cluster__StartRunnerRequest *request = rpc_request(call);
    if (!check_assignment(request->assignment, error) || !await_ready(node, error) ||
        !admission_check(node, request->assignment, error))
        return FALSE;
    g_autoptr(Instance) instance = instance_obtain(node, request->assignment);
    gboolean ok = instance_start(instance, request, error);
    if (health_note_start(node, request->assignment->id, *error))
        error_recode(error, ERR_UNAVAILABLE);
    return ok && rpc_reply(call, &empty);
}

static gboolean prepare_runner(RpcCall *call, void *node, GError **error)
{
    const Cluster__StartRunnerRequest *request = rpc_request(call);
    if (!check_assignment(request->assignment, error) || !await_ready(node, error))
        return FALSE;
    g_autoptr(Instance) instance = instance_obtain(node, request->assignment);
    return instance_prepare(instance, request, error) && rpc_reply(call, &empty);
}

static gboolean make_room(RpcCall *call, void *node, GError **error)
{
    return admission_make_room(node, load_of(rpc_request(call)), error) && rpc_reply(call, &empty);
}

typedef struct {
    RpcCall *call;
    Instance *instance;
    GError **error;
} Hibernating;

static void hibernate(void *arg)
{
    const Hibernating *job = arg;
    const Stored__Snapshot *snapshot = instance_hibernate(job->instance, rpc_request(job->call), job->error);
    if (snapshot)
        rpc_reply(job->call, snapshot);
}

static gboolean hibernate_runner(RpcCall *call, void *node, GError **error)
{
    const Cluster__HibernateRunnerRequest *request = rpc_request(call);
    if (!await_ready(node, error))
        return FALSE;
    g_autoptr(Instance) instance = find(node, request->instance);
    if (!instance)
        return fail(error, ERR_NOT_FOUND, "the instance is not here");
    /* Out of reach of the call's cancellation: if this scheduler dies, another asks for the result. */
    coro_join(coro_start(hibernate, &(Hibernating){ .call = call, .instance = instance, .error = error }));
    return !*error;
}

static Instance *find_running(const Node *node, const Cluster__Instance *wanted, GError **error)
{
    g_autoptr(Instance) instance = find(node, wanted);
    if (instance && instance_is_running(instance, wanted->epoch))
        return g_steal_pointer(&instance);
    error_set(error, ERR_ABORTED, "the runner is not running here");
    return NULL;
}

static gboolean take_snapshot(RpcCall *call, void *node, GError **error)
{
    g_autoptr(Instance) instance = find_running(node, rpc_request(call), error);
    if (instance && upload_now(instance, error))
        return rpc_reply(call, &empty);
    /* The store's outage is not this node's, and has been waited for. */
    gboolean has_moved_on = error_is(*error, ERR_ABORTED) || error_is(*error, ERR_CANCELLED);
    error_recode(error, has_moved_on ? ERR_ABORTED : ERR_PRECONDITION);
    return FALSE;
}

static gboolean store_changes(RpcCall *call, void *node, GError **error)
{
    g_autoptr(Instance) instance = find_running(node, rpc_request(call), error);
    if (instance && upload_if_changed(instance, error))
        return rpc_reply(call, &empty);
    if (!error_is(*error, ERR_ABORTED) && !error_is(*error, ERR_EXHAUSTED))
        error_recode(error, error_is(*error, ERR_CANCELLED) ? ERR_ABORTED : ERR_PRECONDITION);
    return FALSE;
}

static gboolean quiesce_runner(RpcCall *call, void *node, GError **error)
{
    const Cluster__SettleRunnerRequest *request = rpc_request(call);
    g_autoptr(Instance) instance = find_running(node, request->instance, error);
    if (!instance)
        return FALSE;
    Cluster__Quiescence settlement = CLUSTER__QUIESCENCE__INIT;
    g_autoptr(GPtrArray) processes = NULL;
    if (!request->only_input) {
        settlement.blocker = (char *)quiesce_instance(instance, request->only_look, rpc_arena(call));
    } else if (!request->only_look) {
        quiesce_input(instance, &settlement.has_input, error);
    } else {
        processes = quiesce_list_processes(instance);
        settlement.processes = (char **)processes->pdata;
        settlement.n_processes = processes->len;
    }
    return !*error && rpc_reply(call, &settlement);
}

static gboolean thaw_runner(RpcCall *call, void *node, GError **error)
{
    g_autoptr(Instance) instance = find_running(node, rpc_request(call), error);
    if (!instance || !instance_check_usable(instance, error))
        return FALSE;
    activity_note(instance);
    report_await(instance);
    return rpc_reply(call, &empty);
}

static gboolean swap_runner(RpcCall *call, void *node, GError **error)
{
    const Cluster__SwapRunnerRequest *request = rpc_request(call);
    g_autoptr(Instance) instance = find_running(node, request->instance, error);
    return instance && swap_order(instance, request, error) && rpc_reply(call, &empty);
}

static gboolean read_output(RpcCall *call, void *node, GError **error)
{
    g_autoptr(Instance) instance = find_running(node, rpc_request(call), error);
    if (!instance || !instance_check_usable(instance, error))
        return FALSE;
    activity_note(instance);
    g_autoptr(GByteArray) output = g_byte_array_new();
    if (!output_read(instance, output, error))
        return FALSE;
    Api__ReadOutputResponse response = API__READ_OUTPUT_RESPONSE__INIT;
    response.data = (Binary){ output->len, output->data };
    return rpc_reply(call, &response);
}

static gboolean stop_runner(RpcCall *call, void *node, GError **error)
{
    const Cluster__StopRunnerRequest *request = rpc_request(call);
    g_autoptr(Instance) instance = find(node, request->instance);
    const Cluster__Instance *named = request->instance;
    if (instance)
        instance_note_abandoned(instance, named->abandoned_epoch);
    /* An order to remove the disk accounts for an instance that etcd has forgotten meanwhile. */
    gboolean is_removal = named && request->remove_disk && named->epoch > named->abandoned_epoch;
    if ((instance && !instance_stop(instance, named->epoch, request->remove_disk, error)) ||
        (is_removal && !set_aside_discard_instance(node, named, error)))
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
    return network_flush(((Node *)node)->network)
               ? rpc_reply(call, &empty)
               : fail(error, ERR_PRECONDITION, "its last audit events are not stored yet");
}

static gboolean get_uptime(RpcCall *call, void *context, GError **error)
{
    const Node *node = context;
    Cluster__Uptime standing = CLUSTER__UPTIME__INIT;
    int64_t now_ms = boot_time_ms();
    standing.steady_ms = now_ms < node->steady_until_ms ? now_ms - node->steady_since_ms : 0;
    standing.identity = membership_identity(node);
    return rpc_reply(call, &standing);
}

static gboolean serve_sandbox_call(RpcCall *call, void *context, GError **error)
{
    const Node *node = context;
    const Cluster__VisitRequest *first = rpc_receive(call, rpc_arena(call), error);
    if (!first)
        return !*error && fail(error, ERR_INVALID, "the call has no request");
    g_autoptr(Instance) instance = find_running(node, first->instance, error);
    return instance && calls_serve(instance, call, first, error);
}

static gboolean get_use(RpcCall *call, void *context, GError **error)
{
    g_autoptr(Instance) instance = find_running(context, rpc_request(call), error);
    if (!instance)
        return FALSE;
    Api__Use use = calls_measure_use(instance);
    return rpc_reply(call, &use);
}

/* The launcher has just written the file, if there is one. */
static gboolean list_resets(RpcCall *call, void *node, GError **error)
{
    g_autoptr(Instance) instance = find_running(node, rpc_request(call), error);
    if (!instance || !instance_disk(instance))
        return !*error && fail(error, ERR_ABORTED, "the runner's disk is not attached");
    g_autoptr(GError) ignored = NULL;
    g_autoptr(GBytes) file = disk_read_file(instance_disk(instance), DISK_RESETS, 2 * RESETS_BYTES, &ignored);
    Binary text = file ? binary_from_bytes(file) : binary_from_string("");
    const char *start = (const char *)text.data;
    Api__RebaseRunnerResponse response = API__REBASE_RUNNER_RESPONSE__INIT;
    response.reset_count = g_ascii_strtoull(start, NULL, 10);
    for (size_t at = strlen(start) + 1; at < text.len && start[at]; at += strlen(start + at) + 1) {
        Api__Reset *reset = message_new(rpc_arena(call), &api__reset__descriptor);
        reset->was_deleted = start[at] == RESET_DELETED;
        reset->path = binary_from_string(start + at + 1);
        message_append(rpc_arena(call), &response, resets, reset);
    }
    return rpc_reply(call, &response);
}

static gboolean list_set_aside(RpcCall *call, void *node, GError **error)
{
    return rpc_reply(call, set_aside_list(node, rpc_request(call), rpc_arena(call)));
}

static gboolean discard_set_aside(RpcCall *call, void *node, GError **error)
{
    const Api__DiscardDiskRequest *request = rpc_request(call);
    return set_aside_discard(node, request->id, error) && rpc_reply(call, &empty);
}

const RpcRoute service_routes[] = {
    { "StartRunner", start_runner },
    { "PrepareRunner", prepare_runner },
    { "MakeRoom", make_room },
    { "HibernateRunner", hibernate_runner },
    { "TakeSnapshot", take_snapshot },
    { "StoreChanges", store_changes },
    { "SettleRunner", quiesce_runner },
    { "ThawRunner", thaw_runner },
    { "SwapRunner", swap_runner },
    { "ReadOutput", read_output },
    { "StopRunner", stop_runner },
    { "Visit", serve_sandbox_call, .streamed_requests = TRUE },
    { "GetUse", get_use },
    { "ListResets", list_resets },
    { "RefreshGrant", refresh_grant },
    { "FlushAudit", flush_audit },
    { "GetStanding", get_uptime },
    { "ListSetAside", list_set_aside },
    { "DiscardSetAside", discard_set_aside },
    { NULL },
};
