#include "scheduler/server/relay.h"

#include "scheduler/control/reconcile.h"
#include "scheduler/control/runners.h"
#include "scheduler/server/api.h"
#include "scheduler/server/pump.h"
#include "scheduler/state/fleet.h"

/* Enough for a silent node's lease and grace to run out, and for the runner to start elsewhere. */
#define PATIENCE_LEASES 3

typedef struct {
    RpcCall *client, *node;
    const Passage *passage;
    Entry *entry;
    const Cluster__VisitResponse *answer; /* The first. */
} Relay;

/* ERR_ABORTED if the node has certainly done nothing. */
static gboolean open_on_node(Relay *relay, const Stored__Runner *runner, GError **error)
{
    Fleet *fleet = relay->entry->region->fleet;
    Arena *arena = rpc_arena(relay->client);
    Cluster__VisitRequest request = CLUSTER__VISIT_REQUEST__INIT;
    request.instance = instance_of(runner, arena);
    envelope_put(&request, relay->passage->first);
    api_note_runner(relay->client, runner);
    g_autoptr(RpcCall) call = fleet_open(fleet, runner->node, "Visit", error);
    gboolean sent = call && rpc_send(call, &request, NULL);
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

/* Saves a read of etcd. The picture may be a moment old, but a node does nothing for an instance that has
 * ended. */
static gboolean open_where_last_seen(Relay *relay, GError **error)
{
    const Entry *entry = relay->entry;
    g_autoptr(Arena) arena = arena_new();
    const Active *active = fleet_find_active(entry->region->fleet, entry->tenant, entry->name);
    const char *id = api_pass(relay->client)->caller.runner_id;
    /* It does not tell enough to judge whether a token that may not see every runner sees this one. */
    if (!active || active->state != STATE_RUNNING || active->is_ephemeral ||
        rights_are_narrow(api_token(relay->client)) || (*id && !g_str_equal(id, active->id)))
        return FALSE;
    Stored__Runner runner = STORED__RUNNER__INIT;
    runner.tenant = (char *)entry->tenant;
    runner.name = (char *)entry->name;
    runner.id = arena_strdup(arena, active->id);
    runner.node = arena_strdup(arena, active->node);
    runner.owner = (char *)active->owner;
    runner.epoch = active->epoch;
    if (!open_on_node(relay, &runner, error) && error_is(*error, ERR_ABORTED))
        g_clear_error(error);
    return relay->node != NULL;
}

static View *find_awake(const Relay *relay, GError **error)
{
    g_autoptr(View) view = entry_read(relay->entry, error);
    if (!view || view->runner->state == STATE_RUNNING)
        return g_steal_pointer(&view);
    api_note_runner(relay->client, view->runner);
    if (relay->passage->is_asleep)
        *relay->passage->is_asleep = TRUE;
    error_set(error, ERR_NOT_FOUND,
              "runner \"%s\" is %s, so it has no commands; `torpor output` has how the last ones ended",
              view->runner->name, enum_word(&api__runner_state__descriptor, view->runner->state));
    return NULL;
}

static gboolean open_visit(Relay *relay, GError **error)
{
    if (open_where_last_seen(relay, error) || *error)
        return !*error;
    int64_t deadline = deadline_in(PATIENCE_LEASES * (int64_t)relay->entry->region->config->node_lease_ms);
    for (int64_t delay_ms = 5; coro_check(error); coro_back_off(&delay_ms, 250)) {
        g_autoptr(View) view =
            relay->passage->lets_it_sleep ? find_awake(relay, error) : runner_wake(relay->entry, "", error);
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
    const void *response = envelope_get(envelope, relay->passage->response_type);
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

gboolean relay_call(RpcCall *call, Region *region, const Passage *passage, GError **error)
{
    g_autoptr(Entry) entry = api_open_entry(call, region, passage->name, error);
    Relay relay = { call, NULL, passage, entry };
    if (!entry || !open_visit(&relay, error))
        return FALSE;
    g_autoptr(RpcCall) node = relay.node;
    if (passage->is_lasting)
        api_note_begun(call, region);
    Pump pump = { call, node, pass_on };
    if (passage->has_more_requests)
        pump_start(&pump);
    gboolean ok = relay_responses(&relay, error);
    pump_stop(&pump, error);
    return ok;
}
