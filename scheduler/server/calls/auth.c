#include "scheduler/server/calls/auth.h"

#include "scheduler/regions/replication.h"
#include "scheduler/server/calls/api.h"
#include "scheduler/server/calls/call_limits.h"
#include "scheduler/server/calls/router.h"
#include "scheduler/server/internal_api/peering.h"
#include "scheduler/state/tenants/api_tokens.h"

#define RECHECK_MS 500

/* ---- Tokens */

/* A call counts as open from here, since its request may never come. */
static char *authenticate_client(RpcCall *call, void *context, GError **error)
{
    static Api__Token admin = API__TOKEN__INIT;
    const Scheduler *scheduler = context;
    const Operation *operation = operation_find(rpc_method(call));
    if (operation && operation->roles & UNAUTHENTICATED)
        return call_limits_enter(call, &scheduler->context, error) ? g_strdup(ADMIN_TENANT) : NULL;
    admin.id = ADMIN_CALLER;
    admin.tenant = ADMIN_TENANT;
    admin.role = API__ROLE__ROLE_ADMIN;
    const char *value = rpc_token(call);
    const Api__Token *token = api_call_context(call)->caller.token =
        secret_equals(value, scheduler->admin_token)
            ? &admin
            : api_token_check(&scheduler->context, value, rpc_arena(call), error);
    return token && call_limits_enter(call, &scheduler->context, error) ? g_strdup(token->tenant) : NULL;
}

/* The region that has forwarded a call has checked its token. */
static char *authenticate_peer(RpcCall *call, void *context, GError **error)
{
    const Cluster__Caller *caller = remote_region_read_caller(context, call, error);
    api_call_context(call)->skips_audit = caller && !caller->token;
    if (!caller)
        return NULL;
    api_call_context(call)->caller = *caller;
    if (!caller->token)
        return g_strdup("");
    return call_limits_enter(call, context, error) ? g_strdup(caller->token->tenant) : NULL;
}

/* An open call, which is cancelled when its token expires or is revoked. */
typedef struct {
    GList link;
    const char *token_id;
    Coro *handler;
    GError *end;
} WatchedCall;

static GQueue watched;
static Cond has_watched;

static void keep_rechecking(void *context)
{
    while ((watched.length || cond_wait(&has_watched, FOREVER)) && coro_sleep(RECHECK_MS)) {
        for (const GList *link = watched.head; link; link = link->next) {
            WatchedCall *call = link->data;
            if (!call->end && !api_token_check_again(context, call->token_id, &call->end))
                coro_cancel(call->handler);
        }
    }
}

static gboolean route_watched(RpcCall *call, SchedulerContext *context, const Operation *operation,
                              GError **error)
{
    WatchedCall own = { .link = { &own }, .token_id = api_token(call)->id, .handler = coro_self() };
    g_queue_push_tail_link(&watched, &own.link);
    cond_broadcast(&has_watched);
    gboolean ok = router_serve(call, context, operation, error);
    g_queue_unlink(&watched, &own.link);
    g_autoptr(GError) end = own.end;
    if (ok || !end)
        return ok;
    g_clear_error(error);
    return fail_with(error, end);
}

/* ---- Serving */

static gboolean admit(RpcCall *call, void *context, GError **error)
{
    const Operation *operation = operation_find(rpc_method(call));
    const Api__Token *token = api_token(call);
    gboolean is_forwarded = *api_call_context(call)->caller.region != '\0';
    if (!token)
        return is_forwarded
                   ? fail(error, ERR_UNAUTHENTICATED, "the call is on no client's behalf")
                   : call_limits_check_rate(call, context, error) && operation->handler(call, context, error);
    if (!(is_forwarded || call_limits_check_rate(call, context, error)) ||
        !operation_permit(operation, token, error) ||
        !call_limits_check_etcd(call, context, operation, error))
        return FALSE;
    return is_forwarded || g_str_equal(token->id, ADMIN_CALLER)
               ? router_serve(call, context, operation, error)
               : route_watched(call, context, operation, error);
}

static void finish(RpcCall *call, void *context, const GError *error)
{
    call_limits_leave(call, context);
    api_finished(call, context, operation_find(rpc_method(call)), error);
}

static const RpcRoute *make_routes(void)
{
    GArray *routes = g_array_new(TRUE, FALSE, sizeof(RpcRoute));
    for (const Operation *operation = operations; operation->method; operation++)
        g_array_append_val(routes,
                           ((RpcRoute){ operation->method, admit, (operation->traits & STREAMED) != 0 }));
    g_assert(routes->len == api__torpor__descriptor.n_methods);
    return (RpcRoute *)g_array_free(routes, FALSE);
}

static gboolean serve_peers(const Scheduler *scheduler, RpcServerOptions options, GError **error)
{
    RpcTls *tls = g_memdup2(&scheduler->tls, sizeof *tls);
    tls->ca = remote_regions_authorities(&scheduler->context);
    options.address = scheduler->context.config->peer_listen;
    options.tls = tls;
    options.mutual = TRUE;
    options.authenticate = authenticate_peer;
    options.second_service = &cluster__peer__descriptor;
    options.second_routes = peering_routes;
    return rpc_serve(&options, error) || fail_in(error, "peer_listen: ");
}

RpcServer *auth_serve_api(Scheduler *scheduler, GError **error)
{
    SchedulerContext *context = &scheduler->context;
    RpcServerOptions options = { .address = context->config->listen,
                                 .tls = &scheduler->tls,
                                 .mutual = FALSE,
                                 .service = &api__torpor__descriptor,
                                 .routes = make_routes(),
                                 .context = scheduler,
                                 .authenticate = authenticate_client,
                                 .is_healthy = scheduler_is_healthy,
                                 .finished = finish };
    if (!remote_regions_start(context, &scheduler->tls, error) ||
        (remote_regions_count(context) && !serve_peers(scheduler, options, error)))
        return NULL;
    replication_start(context);
    coro_spawn(keep_rechecking, context);
    return rpc_serve(&options, error);
}
