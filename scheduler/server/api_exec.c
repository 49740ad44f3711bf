/* Relays an Exec call to the runner's node. */
#include "scheduler/control/reconcile.h"
#include "scheduler/control/runners.h"
#include "scheduler/core/spec.h"
#include "scheduler/server/api.h"
#include "scheduler/state/fleet.h"

/* Enough for a silent node's lease and grace to run out, and for the runner to start elsewhere. */
#define PATIENCE_LEASES 3

typedef struct {
    RpcCall *client, *node;
    Coro *handler;
    GError *error;
} Relay;

/* NULL with ERR_ABORTED if the command has certainly not been started. */
static RpcCall *start_on_node(Region *region, const Stored__Runner *runner, Api__ExecRequest *first,
                              GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Cluster__NodeExecRequest request = CLUSTER__NODE_EXEC_REQUEST__INIT;
    request.instance = instance_of(runner, arena);
    request.request = first;
    g_autoptr(RpcCall) call = fleet_open(region->fleet, runner->node, "Exec", error);
    gboolean sent = call && rpc_send(call, &request, NULL);
    if (call && rpc_receive(call, arena, error))
        return g_steal_pointer(&call);
    if (!*error)
        error_set(error, ERR_INTERNAL, "the call has ended with no answer");
    if (error_is(*error, ERR_UNAVAILABLE)) {
        fleet_disconnect(region->fleet, runner->node);
        error_recode(error, sent ? ERR_UNAVAILABLE : ERR_ABORTED);
    }
    g_prefix_error(error, "node %s: ", runner->node);
    return NULL;
}

/* Saves a read of etcd. The picture may be a moment old, but a node runs nothing for an instance that has
 * ended. */
static RpcCall *start_where_last_seen(RpcCall *client, const Entry *entry, Api__ExecRequest *first,
                                      GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const Active *active = fleet_find_active(entry->region->fleet, entry->tenant, entry->name);
    if (!active || active->state != STATE_RUNNING)
        return NULL;
    Stored__Runner runner = STORED__RUNNER__INIT;
    runner.tenant = (char *)entry->tenant;
    runner.name = (char *)entry->name;
    runner.id = arena_strdup(arena, active->id);
    runner.node = arena_strdup(arena, active->node);
    runner.owner = (char *)active->owner;
    runner.epoch = active->epoch;
    api_note_runner(client, &runner);
    RpcCall *call = start_on_node(entry->region, &runner, first, error);
    if (error_is(*error, ERR_ABORTED))
        g_clear_error(error);
    return call;
}

static RpcCall *start_command(RpcCall *client, Entry *entry, Api__ExecRequest *first, GError **error)
{
    RpcCall *call = start_where_last_seen(client, entry, first, error);
    if (call || *error)
        return call;
    int64_t deadline = deadline_in(PATIENCE_LEASES * (int64_t)entry->region->config->node_lease_ms);
    for (int64_t delay_ms = 5;; coro_back_off(&delay_ms, 250)) {
        g_autoptr(View) view = coro_check(error) ? runner_wake(entry, "", error) : NULL;
        if (view)
            api_note_runner(client, view->runner);
        call = view ? start_on_node(entry->region, view->runner, first, error) : NULL;
        if (!error_is(*error, ERR_ABORTED) || deadline_passed(deadline))
            return call;
        g_clear_error(error);
    }
}

static void relay_stdin(void *arg)
{
    Relay *relay = arg;
    for (;;) {
        g_autoptr(Arena) arena = arena_new();
        Cluster__NodeExecRequest request = CLUSTER__NODE_EXEC_REQUEST__INIT;
        request.request = rpc_receive(relay->client, arena, &relay->error);
        if (request.request && request.request->message_case != API__EXEC_REQUEST__MESSAGE_STDIN)
            error_set(&relay->error, ERR_INVALID, "only stdin may follow the start of a command");
        if (relay->error || !request.request)
            break;
        if (!rpc_send(relay->node, &request, NULL))
            return; /* The handler hears why. */
    }
    /* Input that broke off must not look complete to the command. */
    if (!relay->error)
        rpc_close_send(relay->node);
    else if (!coro_cancelled())
        coro_cancel(relay->handler);
}

static gboolean relay_output(const Relay *relay, GError **error)
{
    for (;;) {
        g_autoptr(Arena) arena = arena_new();
        const Api__ExecResponse *response = rpc_receive(relay->node, arena, error);
        if (!response)
            return !*error || fail_in(error, "the command's node: ");
        if (!rpc_send(relay->client, response, error))
            return FALSE;
    }
}

API_HANDLER(api_exec)
{
    Api__ExecRequest *first = rpc_receive(call, rpc_arena(call), error);
    if (!first || first->message_case != API__EXEC_REQUEST__MESSAGE_START)
        return !*error && fail(error, ERR_INVALID, "the first message must be `start`");
    if (!spec_check_command(first->start->command, first->start->n_command, error))
        return FALSE;
    api_note_words(call, NULL, first->start->command, first->start->n_command);
    g_autoptr(Entry) entry = api_open_entry(call, region, first->start->name, error);
    g_autoptr(RpcCall) node = entry ? start_command(call, entry, first, error) : NULL;
    Api__ExecResponse started = API__EXEC_RESPONSE__INIT;
    started.message_case = API__EXEC_RESPONSE__MESSAGE_STARTED;
    started.started = TRUE;
    if (!node || !rpc_send(call, &started, error))
        return FALSE;

    api_note_begun(call, region);
    Relay relay = { call, node, coro_self() };
    Coro *input = coro_start(relay_stdin, &relay);
    gboolean ok = relay_output(&relay, error);
    coro_stop(input);
    g_autoptr(GError) input_error = relay.error;
    if (!ok && error_is(input_error, ERR_INVALID)) {
        g_clear_error(error);
        return fail_with(error, input_error);
    }
    return ok;
}
