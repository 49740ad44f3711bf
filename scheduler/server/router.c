#include "scheduler/server/router.h"

#include "common/base/text.h"
#include "scheduler/regions/locate.h"
#include "scheduler/regions/sharing.h"
#include "scheduler/server/api.h"
#include "scheduler/server/pump.h"
#include "scheduler/state/access.h"

/* How long a call waits for the end of a handover. */
#define HANDOVER_PATIENCE_MS 10000
#define ASK_TIMEOUT_MS 5000

typedef struct {
    RpcCall *call;
    Region *region;
    const Operation *operation;
    Pass *pass;
    gboolean is_spent; /* More than the first request has been read, so it cannot be served again. */
} Route;

/* ---- Forwarding */

static const Cluster__Caller *caller_of(RpcCall *call)
{
    Cluster__Caller *caller = arena_copy(rpc_arena(call), &api_pass(call)->caller, sizeof *caller);
    caller->address = (char *)rpc_peer_address(call);
    return caller;
}

void *router_ask(RpcCall *call, Peer *peer, const char *method, const void *request, GError **error)
{
    int64_t timeout_ms = peer_is_silent(peer) ? peer_patience_ms(peer) : ASK_TIMEOUT_MS;
    g_autoptr(RpcCall) onward = peer_forward(peer, caller_of(call), method, request, timeout_ms);
    void *response = rpc_receive(onward, rpc_arena(call), error);
    if (!response && !*error)
        error_set(error, ERR_INTERNAL, "%s has ended with no response", method);
    return response;
}

/* It is audited where it is served. */
static gboolean forward(Route *route, Peer *peer, GError **error)
{
    gboolean is_streamed = route->operation->traits & STREAMED;
    g_autoptr(RpcCall) onward = peer_forward(peer, caller_of(route->call), route->operation->method,
                                             is_streamed ? NULL : route->pass->request, 0);
    Pump pump = { route->call, onward, rpc_send, route->pass->request };
    if (is_streamed)
        pump_start(&pump);
    for (gboolean goes_on = TRUE; goes_on;) {
        g_autoptr(Arena) arena = arena_new();
        const void *response = rpc_receive(onward, arena, error);
        goes_on = response && rpc_send(route->call, response, error);
    }
    route->pass->is_unrecorded = !error_is(*error, ERR_ELSEWHERE);
    pump_stop(&pump, error);
    route->is_spent |= pump.has_received;
    if (error_is(*error, ERR_UNAVAILABLE))
        g_prefix_error(error, "region %s: ", peer_name(peer));
    return !*error;
}

/* ---- Calls for a runner */

static char **text_field(void *message, const char *name)
{
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field_by_name(((ProtobufCMessage *)message)->descriptor, name);
    return field ? (char **)((char *)message + field->offset) : NULL;
}

/* NULL for a request that its handler refuses. */
static char **name_field(void *request)
{
    Api__ExecRequest *exec = request;
    if (exec->base.descriptor != &api__exec_request__descriptor)
        return text_field(request, "name");
    if (exec->message_case == API__EXEC_REQUEST__MESSAGE_START)
        return &exec->start->name;
    return exec->message_case == API__EXEC_REQUEST__MESSAGE_ATTACH ? &exec->attach->name : NULL;
}

/* A handler that does not find its runner may have been overtaken by a move. */
static gboolean has_left(const Search *search)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) ignored = NULL;
    Cluster__Location location = CLUSTER__LOCATION__INIT;
    return locate_here(search->entry, search->token, &location, arena, &ignored) && *location.region &&
           !g_str_equal(location.region, search->entry->region->config->region);
}

static gboolean serve_here(Route *route, const Search *search, GError **error)
{
    {
        g_auto(Blinker) blinker = { 0 };
        blinker_set(&blinker, search->entry, search->token, route->pass->caller.runner_id);
        if (route->operation->handler(route->call, route->region, error))
            return TRUE;
    }
    if (error_is(*error, ERR_NOT_FOUND) && peers_count(route->region) && has_left(search)) {
        route->is_spent |= route->operation->traits & STREAMED;
        g_clear_error(error);
        error_set(error, ERR_ELSEWHERE, "runner \"%s\" has moved", search->entry->name);
    }
    if (error_is(*error, ERR_ELSEWHERE) && (route->is_spent || route->operation->traits & RESUMED))
        error_recode(error, ERR_UNAVAILABLE);
    return FALSE;
}

/* The region that has forwarded the call looks further, so no call takes more than one hop. */
static gboolean serve_for_peer(Route *route, const Search *search, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(View) view = entry_peek(search->entry, &cause);
    if (error_is(cause, ERR_NOT_FOUND) || (view && view->runner->state == STATE_MOVING)) {
        g_clear_error(&cause);
        g_clear_pointer(&view, view_release);
        view = entry_read(search->entry, &cause);
    }
    if (cause && !error_is(cause, ERR_NOT_FOUND))
        return fail_with(error, cause);
    gboolean is_here = view && !lifecycle_is_incoming(view->runner) &&
                       (!search->token || rights_see(search->token, view->runner));
    gboolean ok = is_here ? serve_here(route, search, error)
                          : fail(error, ERR_ELSEWHERE, "runner \"%s\" has moved", search->entry->name);
    route->pass->is_unrecorded |= error_is(*error, ERR_ELSEWHERE);
    return ok;
}

static gboolean serve_at_home(Route *route, Search *search, GError **error)
{
    /* A stream may be spent before a wrong guess shows. */
    search->may_guess = !(route->operation->traits & STREAMED);
    for (int64_t deadline = FOREVER, attempts = 0;; search->may_guess = FALSE) {
        Peer *home = NULL;
        if (locate(search, &home, error) &&
            (home ? forward(route, home, error) : serve_here(route, search, error)))
            return TRUE;
        if (!error_is(*error, ERR_ELSEWHERE))
            return FALSE;
        deadline = MIN(deadline, deadline_in(HANDOVER_PATIENCE_MS));
        if (route->is_spent || deadline_passed(deadline) || !coro_sleep(attempts++)) {
            error_recode(error, ERR_UNAVAILABLE);
            return FALSE;
        }
        g_clear_error(error);
    }
}

gboolean router_read_filter(const Region *region, char **runner, Arena *arena, GError **error)
{
    if (!**runner)
        return TRUE;
    char *slash = strchr(*runner, '/');
    if (slash) {
        const char *named = arena_printf(arena, "%.*s", (int)(slash - *runner), *runner);
        if (!name_check("region", named, error) ||
            (!g_str_equal(named, region->config->region) && !peers_find(region, named, error)))
            return FALSE;
        *runner = slash + 1;
    }
    char *hash = strchr(*runner, '#');
    *runner = hash ? hash + 1 : *runner;
    return name_check(hash ? "runner id" : "runner", *runner, error);
}

static gboolean route_to_runner(Route *route, char **name, GError **error)
{
    const Region *region = route->region;
    const Api__Token *token = api_token(route->call);
    char *hash = strchr(*name, '#');
    if (hash) {
        if (!name_check("runner id", hash + 1, error))
            return FALSE;
        route->pass->caller.runner_id = hash + 1;
        *name = arena_printf(rpc_arena(route->call), "%.*s", (int)(hash - *name), *name);
    }
    char *slash = strchr(*name, '/');
    Search search = { .start = slash
                                   ? arena_printf(rpc_arena(route->call), "%.*s", (int)(slash - *name), *name)
                                   : "" };
    if (slash && name_check("region", search.start, NULL))
        *name = slash + 1;
    g_autoptr(Entry) entry = search.entry = api_open_entry(route->call, route->region, *name, error);
    if (!entry || (slash && !g_str_equal(search.start, region->config->region) &&
                   !peers_find(region, search.start, error)))
        return FALSE;
    search.token = route->operation->traits & PAST_BLINKERS && rights_of(token) & AS_ADMIN ? NULL : token;
    if (*route->pass->caller.region)
        return serve_for_peer(route, &search, error);
    if (peers_count(region))
        return serve_at_home(route, &search, error);
    if (!serve_here(route, &search, error) && error_is(*error, ERR_ELSEWHERE))
        error_recode(error, ERR_UNAVAILABLE);
    return !*error;
}

/* ---- The others */

/* A client that repeats a create may have turned to a scheduler of another region than at first. Returns the
 * region in which the same request has made its runner, or NULL. */
static const char *find_earlier_create(const Route *route)
{
    const Api__CreateRunnerInstanceRequest *request = route->pass->request;
    if (request->base.descriptor != &api__create_runner_instance_request__descriptor ||
        *route->pass->caller.region || !*request->idempotency_key ||
        !name_check("runner", request->name, NULL))
        return NULL;
    return locate_creation(route->region, rpc_caller(route->call), request->name, request->idempotency_key);
}

static const char *choose_region(const Route *route)
{
    const Region *region = route->region;
    char *const *named = text_field(route->pass->request, "region");
    if (named && **named)
        return *named;
    const char *earlier = find_earlier_create(route);
    if (earlier)
        return earlier;
    const Api__Tenant *tenant = access_tenant(region->access, rpc_caller(route->call));
    if (*route->pass->caller.region || route->operation->traits & ANYWHERE ||
        access_check_region(region->access, rpc_caller(route->call), region->config->region, NULL))
        return region->config->region;
    return arena_strdup(rpc_arena(route->call), tenant->regions[0]);
}

gboolean router_serve(RpcCall *call, Region *region, const Operation *operation, GError **error)
{
    Route route = { call, region, operation, api_pass(call) };
    route.pass->request =
        operation->traits & STREAMED ? rpc_receive(call, rpc_arena(call), error) : rpc_request(call);
    if (!route.pass->request)
        return !*error && fail(error, ERR_INVALID, "the call has no request");
    char **name = operation->traits & ON_RUNNER ? name_field(route.pass->request) : NULL;
    if (operation->traits & ON_RUNNER)
        return name ? route_to_runner(&route, name, error) : operation->handler(call, region, error);

    const char *target = choose_region(&route);
    Peer *peer = g_str_equal(target, region->config->region) ? NULL : peers_find(region, target, error);
    if (*error || !(operation->traits & ANYWHERE ||
                    access_check_region(region->access, rpc_caller(call), target, error)))
        return FALSE;
    if (peer)
        return forward(&route, peer, error);
    if (!operation->handler(call, region, error))
        return FALSE;
    if (operation->lane)
        sharing_announce(region, operation->lane, NULL);
    return TRUE;
}
