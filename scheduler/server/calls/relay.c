#include "scheduler/server/calls/relay.h"

#include "scheduler/control/reconciler/node_client.h"
#include "scheduler/control/requests/runners.h"
#include "scheduler/server/calls/api.h"
#include "scheduler/server/calls/pump.h"
#include "scheduler/state/cluster/fleet.h"

/* Enough for a silent node's lease and grace to run out, and for the runner to start elsewhere. */
#define TIMEOUT_LEASES 3

typedef struct {
    RpcCall *client, *node;
    const RelayOptions *options;
    RunnerHandle *handle;
    const Cluster__VisitResponse *answer; /* The node's first response. */
} Relay;

/* ERR_ABORTED if the node has certainly done nothing. */
static gboolean open_on_node(Relay *relay, const Stored__Runner *runner, GError **error)
{
    Fleet *fleet = relay->handle->context->fleet;
    Arena *arena = rpc_arena(relay->client);
    Cluster__VisitRequest request = CLUSTER__VISIT_REQUEST__INIT;
    request.instance = instance_of(runner, arena);
    envelope_put(&request, relay->options->first);
    api_note_runner(relay->client, runner);
    g_autoptr(RpcCall) call = fleet_open(fleet, runner->node, "Visit", error);
    g_autoptr(GError) ignored = NULL;
    gboolean sent = call && rpc_send(call, &request, &ignored);
    if (call && (relay->answer = rpc_receive(call, arena, error))) {
        relay->node = g_steal_pointer(&call);
        return TRUE;
    }
    if (!*error)
        error_set(error, ERR_INTERNAL, "the call has ended with no answer");
    if (!error_is(*error, ERR_UNAVAILABLE))
        return FALSE;
    fleet_disconnect(fleet, runner->node);
    error_recode(error, sent ? ERR_UNAVAILABLE : ERR_ABORTED);
    return fail_in(error, "node %s: ", runner->node);
}

/* Saves a read of etcd. The cache may be a moment old, but a node does nothing for an instance that has
 * ended. */
static gboolean open_where_last_seen(Relay *relay, GError **error)
{
    const RunnerHandle *handle = relay->handle;
    g_autoptr(Arena) arena = arena_new();
    const ActiveRunner *active = fleet_find_active(handle->context->fleet, handle->tenant, handle->name);
    const char *id = handle->scope.runner_id;
    /* The cache does not hold enough to judge whether a bound token sees this runner, or any token an
     * ephemeral one. */
    if (!active || active->state != STATE_RUNNING || active->is_ephemeral ||
        (!handle->scope.sees_all && rights_are_bound(handle->scope.token)) ||
        (*id && !g_str_equal(id, active->id)))
        return FALSE;
    Stored__Runner runner = STORED__RUNNER__INIT;
    runner.tenant = (char *)handle->tenant;
    runner.name = (char *)handle->name;
    runner.id = arena_strdup(arena, active->id);
    runner.node = arena_strdup(arena, active->node);
    runner.owner = (char *)active->owner;
    runner.epoch = active->epoch;
    if (!open_on_node(relay, &runner, error) && error_is(*error, ERR_ABORTED))
        g_clear_error(error);
    return relay->node != NULL;
}

static RunnerView *find_awake(const Relay *relay, GError **error)
{
    g_autoptr(RunnerView) view = runner_read(relay->handle, error);
    if (!view || view->runner->state == STATE_RUNNING)
        return g_steal_pointer(&view);
    api_note_runner(relay->client, view->runner);
    if (relay->options->is_asleep)
        *relay->options->is_asleep = TRUE;
    error_set(error, ERR_NOT_FOUND,
              "runner \"%s\" is %s, so it has no commands; `torpor output` has how the last ones ended",
              view->runner->name, enum_word(&api__runner_state__descriptor, view->runner->state));
    return NULL;
}

static gboolean open_sandbox_call(Relay *relay, GError **error)
{
    if (open_where_last_seen(relay, error) || *error)
        return !*error;
    int64_t deadline = deadline_in(TIMEOUT_LEASES * (int64_t)relay->handle->context->config->node_lease_ms);
    for (int64_t delay_ms = 5; coro_check(error); coro_back_off(&delay_ms, 250)) {
        g_autoptr(RunnerView) view =
            relay->options->never_wakes ? find_awake(relay, error) : runner_wake(relay->handle, "", error);
        if (view && open_on_node(relay, view->runner, error))
            return TRUE;
        if (!error_is(*error, ERR_ABORTED) || deadline_passed(deadline))
            break;
        g_clear_error(error);
    }
    return FALSE;
}

static gboolean pass_on(RpcCall *node, const void *request, GError **error)
{
    Cluster__VisitRequest envelope = CLUSTER__VISIT_REQUEST__INIT;
    envelope_put(&envelope, request);
    return rpc_send(node, &envelope, error);
}

static gboolean pass_back(const Relay *relay, const Cluster__VisitResponse *envelope, GError **error)
{
    const void *response = envelope_get(envelope, relay->options->response_type);
    return !response || rpc_send(relay->client, response, error);
}

static gboolean relay_responses(const Relay *relay, GError **error)
{
    for (gboolean goes_on = pass_back(relay, relay->answer, error); goes_on;) {
        g_autoptr(Arena) arena = arena_new();
        const Cluster__VisitResponse *envelope = rpc_receive(relay->node, arena, error);
        if (error_is(*error, ERR_UNAVAILABLE))
            return fail_in(error, "the runner's node: ");
        goes_on = envelope && pass_back(relay, envelope, error);
    }
    return !*error;
}

gboolean relay_call(RpcCall *call, SchedulerContext *context, const RelayOptions *options, GError **error)
{
    g_autoptr(RunnerHandle) handle = api_open_runner(call, context, options->name, error);
    Relay relay = { .client = call, .node = NULL, .options = options, .handle = handle };
    if (!handle || !open_sandbox_call(&relay, error))
        return FALSE;
    g_autoptr(RpcCall) node = relay.node;
    if (options->is_long_lived)
        api_note_begun(call, context);
    Pump pump = { .client = call, .onward = node, .send = pass_on };
    if (options->has_more_requests)
        pump_start(&pump);
    gboolean ok = relay_responses(&relay, error);
    pump_stop(&pump, error);
    return ok;
}
