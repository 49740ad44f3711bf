#include "scheduler/server/calls/router.h"

#include "common/base/text.h"
#include "scheduler/core/spec.h"
#include "scheduler/regions/locate.h"
#include "scheduler/regions/replication.h"
#include "scheduler/server/calls/api.h"
#include "scheduler/server/calls/pump.h"
#include "scheduler/state/tenants/access.h"

/* How long a call waits for the end of a handover. */
#define HANDOVER_TIMEOUT_MS 10000
#define ASK_TIMEOUT_MS 5000

typedef struct {
    RpcCall *call;
    SchedulerContext *context;
    const Operation *operation;
    CallContext *call_context;
    gboolean is_spent; /* More than the first request has been read, so it cannot be served again. */
} Route;

/* ---- Forwarding */

static const Cluster__Caller *caller_of(RpcCall *call)
{
    Cluster__Caller *caller = arena_copy(rpc_arena(call), &api_call_context(call)->caller, sizeof *caller);
    caller->address = (char *)rpc_peer_address(call);
    return caller;
}

void *router_ask(RpcCall *call, RemoteRegion *peer, const char *method, const void *request, GError **error)
{
    int64_t timeout_ms = remote_region_is_silent(peer) ? remote_region_timeout_ms(peer) : ASK_TIMEOUT_MS;
    g_autoptr(RpcCall) onward = remote_region_forward(peer, caller_of(call), method, request, timeout_ms);
    void *response = rpc_receive(onward, rpc_arena(call), error);
    if (!response && !*error)
        error_set(error, ERR_INTERNAL, "%s has ended with no response", method);
    return response;
}

/* A forwarded call is audited by the region that serves it. */
static gboolean forward(Route *route, RemoteRegion *peer, GError **error)
{
    gboolean is_streamed = route->operation->traits & STREAMED;
    g_autoptr(RpcCall) onward = remote_region_forward(peer, caller_of(route->call), route->operation->method,
                                                      is_streamed ? NULL : route->call_context->request, 0);
    Pump pump = {
        .client = route->call, .onward = onward, .send = rpc_send, .first = route->call_context->request
    };
    if (is_streamed)
        pump_start(&pump);
    for (gboolean goes_on = TRUE; goes_on;) {
        g_autoptr(Arena) arena = arena_new();
        const void *response = rpc_receive(onward, arena, error);
        goes_on = response && rpc_send(route->call, response, error);
    }
    route->call_context->skips_audit = !error_is(*error, ERR_ELSEWHERE);
    pump_stop(&pump, error);
    route->is_spent |= pump.has_received;
    if (error_is(*error, ERR_UNAVAILABLE))
        g_prefix_error(error, "region %s: ", remote_region_name(peer));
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
    return locate_here(search->handle, search->token, &location, arena, &ignored) && *location.region &&
           !g_str_equal(location.region, search->handle->context->config->region);
}

static gboolean serve_here(Route *route, const Search *search, GError **error)
{
    if (route->operation->handler(route->call, route->context, error))
        return TRUE;
    if (error_is(*error, ERR_NOT_FOUND) && remote_regions_count(route->context) && has_left(search)) {
        route->is_spent |= route->operation->traits & STREAMED;
        g_clear_error(error);
        error_set(error, ERR_ELSEWHERE, "runner \"%s\" has moved", search->handle->name);
    }
    if (error_is(*error, ERR_ELSEWHERE) && (route->is_spent || route->operation->traits & RESUMED))
        error_recode(error, ERR_UNAVAILABLE);
    return FALSE;
}

/* The region that has forwarded the call looks further, so no call takes more than one hop. */
static gboolean serve_for_peer(Route *route, const Search *search, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(RunnerView) view = runner_peek(search->handle, &cause);
    if (error_is(cause, ERR_NOT_FOUND) || (view && view->runner->state == STATE_MOVING)) {
        g_clear_error(&cause);
        g_clear_pointer(&view, view_release);
        view = runner_read(search->handle, &cause);
    }
    if (cause && !error_is(cause, ERR_NOT_FOUND))
        return fail_with(error, cause);
    gboolean is_here = view && !lifecycle_is_incoming(view->runner) &&
                       (!search->token || rights_see(search->token, view->runner));
    gboolean ok = is_here ? serve_here(route, search, error)
                          : fail(error, ERR_ELSEWHERE, "runner \"%s\" has moved", search->handle->name);
    route->call_context->skips_audit |= error_is(*error, ERR_ELSEWHERE);
    return ok;
}

static gboolean serve_at_home(Route *route, Search *search, GError **error)
{
    /* A stream may have been read past its first request before a wrong guess shows. */
    search->may_guess = !(route->operation->traits & STREAMED);
    for (int64_t deadline = FOREVER, attempts = 0;; search->may_guess = FALSE) {
        RemoteRegion *home = NULL;
        if (locate(search, &home, error) &&
            (home ? forward(route, home, error) : serve_here(route, search, error)))
            return TRUE;
        if (!error_is(*error, ERR_ELSEWHERE))
            return FALSE;
        deadline = MIN(deadline, deadline_in(HANDOVER_TIMEOUT_MS));
        if (route->is_spent || deadline_passed(deadline) || !coro_sleep(attempts++)) {
            error_recode(error, ERR_UNAVAILABLE);
            return FALSE;
        }
        g_clear_error(error);
    }
}

gboolean router_read_filter(const SchedulerContext *context, char **runner, Arena *arena, GError **error)
{
    if (!**runner)
        return TRUE;
    char *slash = strchr(*runner, '/');
    if (slash) {
        const char *named = arena_printf(arena, "%.*s", (int)(slash - *runner), *runner);
        if (!name_check("region", named, error) ||
            (!g_str_equal(named, context->config->region) && !remote_regions_find(context, named, error)))
            return FALSE;
        *runner = slash + 1;
    }
    char *hash = strchr(*runner, '#');
    *runner = hash ? hash + 1 : *runner;
    return name_check(hash ? "runner id" : "runner", *runner, error);
}

static gboolean route_to_runner(Route *route, char **name, GError **error)
{
    const SchedulerContext *context = route->context;
    char *hash = strchr(*name, '#');
    if (hash) {
        if (!name_check("runner id", hash + 1, error))
            return FALSE;
        route->call_context->caller.runner_id = hash + 1;
        *name = arena_printf(rpc_arena(route->call), "%.*s", (int)(hash - *name), *name);
    }
    char *slash = strchr(*name, '/');
    Search search = { .start = slash
                                   ? arena_printf(rpc_arena(route->call), "%.*s", (int)(slash - *name), *name)
                                   : "" };
    if (slash && spec_is_name(search.start))
        *name = slash + 1;
    g_autoptr(RunnerHandle) handle = search.handle =
        api_open_name_unscoped(route->call, route->context, *name, error);
    if (!handle || (slash && !g_str_equal(search.start, context->config->region) &&
                    !remote_regions_find(context, search.start, error)))
        return FALSE;
    route->call_context->scope.runner_id = route->call_context->caller.runner_id;
    search.token = route->call_context->scope.token;
    if (*route->call_context->caller.region)
        return serve_for_peer(route, &search, error);
    if (remote_regions_count(context))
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
    const Api__CreateRunnerInstanceRequest *request = route->call_context->request;
    if (request->base.descriptor != &api__create_runner_instance_request__descriptor ||
        *route->call_context->caller.region || !*request->idempotency_key || !spec_is_name(request->name))
        return NULL;
    return locate_creation(route->context, rpc_caller(route->call), request->name, request->idempotency_key);
}

static const char *choose_region(const Route *route)
{
    const SchedulerContext *context = route->context;
    char *const *named = text_field(route->call_context->request, "region");
    if (named && **named)
        return *named;
    const char *earlier = find_earlier_create(route);
    if (earlier)
        return earlier;
    const Api__Tenant *tenant = access_tenant(context->access, rpc_caller(route->call));
    if (*route->call_context->caller.region || route->operation->traits & IN_ANY_REGION ||
        access_allows_region(context->access, rpc_caller(route->call), context->config->region))
        return context->config->region;
    return arena_strdup(rpc_arena(route->call), tenant->regions[0]);
}

gboolean router_serve(RpcCall *call, SchedulerContext *context, const Operation *operation, GError **error)
{
    Route route = {
        .call = call, .context = context, .operation = operation, .call_context = api_call_context(call)
    };
    const Api__Token *token = api_token(call);
    gboolean sees_all = operation->traits & ADMIN_SEES_ALL && rights_of(token) & AS_ADMIN;
    route.call_context->scope = sees_all ? SCOPE_ALL_RUNNERS : (AccessScope){ .token = token };
    route.call_context->request =
        operation->traits & STREAMED ? rpc_receive(call, rpc_arena(call), error) : rpc_request(call);
    if (!route.call_context->request)
        return !*error && fail(error, ERR_INVALID, "the call has no request");
    char **name = operation->traits & ON_RUNNER ? name_field(route.call_context->request) : NULL;
    if (operation->traits & ON_RUNNER)
        return name ? route_to_runner(&route, name, error) : operation->handler(call, context, error);

    const char *target = choose_region(&route);
    RemoteRegion *peer =
        g_str_equal(target, context->config->region) ? NULL : remote_regions_find(context, target, error);
    if (*error || !(operation->traits & IN_ANY_REGION ||
                    access_check_region(context->access, rpc_caller(call), target, error)))
        return FALSE;
    if (peer)
        return forward(&route, peer, error);
    if (!operation->handler(call, context, error))
        return FALSE;
    if (operation->stream)
        replication_announce(context, operation->stream, NULL);
    return TRUE;
}
