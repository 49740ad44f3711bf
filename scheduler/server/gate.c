#include "scheduler/server/gate.h"

#include "scheduler/regions/sharing.h"
#include "scheduler/secrets/bearers.h"
#include "scheduler/server/api.h"
#include "scheduler/server/peering.h"
#include "scheduler/server/router.h"
#include "scheduler/server/shares.h"

#define RECHECK_MS 500

/* ---- Tokens */

/* A call counts as open from here, since its request may never come. */
static char *authenticate_client(RpcCall *call, void *context, GError **error)
{
    static Api__Token admin = API__TOKEN__INIT;
    const Scheduler *scheduler = context;
    const Operation *operation = operation_find(rpc_method(call));
    if (operation && operation->capacities & AS_STRANGER)
        return shares_enter(call, &scheduler->region, error) ? g_strdup(ADMIN_TENANT) : NULL;
    admin.id = ADMIN_CALLER;
    admin.tenant = ADMIN_TENANT;
    admin.role = API__ROLE__ROLE_ADMIN;
    const char *value = rpc_token(call);
    const Api__Token *token = api_pass(call)->caller.token =
        secret_equals(value, scheduler->admin_token)
            ? &admin
            : bearer_check(&scheduler->region, value, rpc_arena(call), error);
    return token && shares_enter(call, &scheduler->region, error) ? g_strdup(token->tenant) : NULL;
}

/* The region that has forwarded a call has checked its token. */
static char *authenticate_peer(RpcCall *call, void *region, GError **error)
{
    const Cluster__Caller *caller = peer_read_caller(region, call, error);
    api_pass(call)->is_unrecorded = caller && !caller->token;
    if (!caller)
        return NULL;
    api_pass(call)->caller = *caller;
    if (!caller->token)
        return g_strdup("");
    return shares_enter(call, region, error) ? g_strdup(caller->token->tenant) : NULL;
}

/* An open call, which ends when its token does. */
typedef struct {
    GList link;
    const char *token_id;
    Coro *handler;
    GError *end;
} Watched;

static GQueue watched;
static Cond has_watched;

static void keep_rechecking(void *region)
{
    while ((watched.length || cond_wait(&has_watched, FOREVER)) && coro_sleep(RECHECK_MS)) {
        for (const GList *link = watched.head; link; link = link->next) {
            Watched *call = link->data;
            if (!call->end && !bearer_check_again(region, call->token_id, &call->end))
                coro_cancel(call->handler);
        }
    }
}

static gboolean route_watched(RpcCall *call, Region *region, const Operation *operation, GError **error)
{
    Watched own = { { &own }, api_token(call)->id, coro_self() };
    g_queue_push_tail_link(&watched, &own.link);
    cond_broadcast(&has_watched);
    gboolean ok = router_serve(call, region, operation, error);
    g_queue_unlink(&watched, &own.link);
    g_autoptr(GError) end = own.end;
    if (ok || !end)
        return ok;
    g_clear_error(error);
    return fail_with(error, end);
}

/* ---- Serving */

static gboolean admit(RpcCall *call, void *region, GError **error)
{
    const Operation *operation = operation_find(rpc_method(call));
    const Api__Token *token = api_token(call);
    gboolean is_forwarded = *api_pass(call)->caller.region != '\0';
    if (!token)
        return is_forwarded
                   ? fail(error, ERR_UNAUTHENTICATED, "the call is on no client's behalf")
                   : shares_check_rate(call, region, error) && operation->handler(call, region, error);
    if (!(is_forwarded || shares_check_rate(call, region, error)) ||
        !operation_permit(operation, token, error) || !shares_check_etcd(call, region, operation, error))
        return FALSE;
    return is_forwarded || g_str_equal(token->id, ADMIN_CALLER)
               ? router_serve(call, region, operation, error)
               : route_watched(call, region, operation, error);
}

static void finish(RpcCall *call, void *region, const GError *error)
{
    shares_leave(call, region);
    api_finished(call, region, error);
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
    tls->ca = peers_authorities(&scheduler->region);
    options.address = scheduler->region.config->peer_listen;
    options.tls = tls;
    options.mutual = TRUE;
    options.authenticate = authenticate_peer;
    options.second_service = &cluster__peer__descriptor;
    options.second_routes = peering_routes;
    return rpc_serve(&options, error) || fail_in(error, "peer_listen: ");
}

RpcServer *gate_open(Scheduler *scheduler, GError **error)
{
    Region *region = &scheduler->region;
    RpcServerOptions options = { region->config->listen,   &scheduler->tls,      FALSE,
                                 &api__torpor__descriptor, make_routes(),        scheduler,
                                 authenticate_client,      scheduler_is_healthy, finish };
    if (!peers_start(region, &scheduler->tls, error) ||
        (peers_count(region) && !serve_peers(scheduler, options, error)))
        return NULL;
    sharing_start(region);
    coro_spawn(keep_rechecking, region);
    return rpc_serve(&options, error);
}
