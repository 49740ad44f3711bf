#include "scheduler/server/gate.h"

#include "scheduler/regions/sharing.h"
#include "scheduler/secrets/bearers.h"
#include "scheduler/server/api.h"
#include "scheduler/server/peering.h"
#include "scheduler/server/router.h"
#include "scheduler/state/access.h"
#include "scheduler/state/demand.h"

#define RECHECK_MS 500
#define STRANGERS_PER_SECOND 100

/* ---- Tokens */

static char *authenticate_client(RpcCall *call, void *context, GError **error)
{
    static Api__Token admin = API__TOKEN__INIT;
    const Scheduler *scheduler = context;
    const Operation *operation = operation_find(rpc_method(call));
    if (operation && operation->capacities & AS_STRANGER)
        return g_strdup(ADMIN_TENANT);
    admin.id = ADMIN_CALLER;
    admin.tenant = ADMIN_TENANT;
    admin.role = API__ROLE__ROLE_ADMIN;
    const char *value = rpc_token(call);
    const Api__Token *token = api_pass(call)->caller.token =
        secret_equals(value, scheduler->admin_token)
            ? &admin
            : bearer_check(&scheduler->region, value, rpc_arena(call), error);
    return token ? g_strdup(token->tenant) : NULL;
}

/* The region that has forwarded a call has checked its token. */
static char *authenticate_peer(RpcCall *call, void *region, GError **error)
{
    const Cluster__Caller *caller = peer_read_caller(region, call, error);
    api_pass(call)->is_unrecorded = caller && !caller->token;
    if (!caller)
        return NULL;
    api_pass(call)->caller = *caller;
    return g_strdup(caller->token ? caller->token->tenant : "");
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

/* ---- Rates and shares */

/* Each call moves the time on by its share of a second, and that may run a second ahead. */
static gboolean is_within_rate(RpcCall *call, int64_t *time_ns, uint32_t per_second)
{
    int64_t second_ns = 1000L * G_USEC_PER_SEC, now_ns = 1000 * g_get_monotonic_time();
    int64_t next_ns = MAX(*time_ns, now_ns) + second_ns / per_second;
    if (next_ns <= now_ns + second_ns)
        *time_ns = next_ns;
    else
        api_pass(call)->is_unrecorded = TRUE; /* Or a flood would fill the audit stream all the same. */
    return *time_ns == next_ns;
}

static gboolean check_strangers_rate(RpcCall *call, GError **error)
{
    static int64_t time_ns;
    return is_within_rate(call, &time_ns, STRANGERS_PER_SECOND) ||
           fail(error, ERR_UNAVAILABLE, "the scheduler takes %d such calls a second", STRANGERS_PER_SECOND);
}

static uint32_t open_calls;

static gboolean check_rate(RpcCall *call, const Region *region, Demand *demand, GError **error)
{
    const char *tenant = rpc_caller(call);
    const Api__Quota *quota = access_tenant(region->access, tenant)->quota;
    return !quota || !quota->calls_per_second ||
           is_within_rate(call, &demand->rate_time_ns, quota->calls_per_second) ||
           fail(error, ERR_EXHAUSTED, "tenant %s is past its limit of %u calls a second", tenant,
                quota->calls_per_second);
}

static gboolean check_share(RpcCall *call, const Region *region, const Demand *demand, GError **error)
{
    uint32_t limit = region->config->max_open_calls;
    if (open_calls < (demand->open_calls < limit / GATE_SHARES ? limit : limit - limit / 8))
        return TRUE;
    api_pass(call)->is_unrecorded = TRUE;
    return fail(error, ERR_EXHAUSTED,
                "the scheduler has %u open calls, and %u of them are tenant %s's: end some, or call another",
                open_calls, demand->open_calls, rpc_caller(call));
}

/* ---- Serving */

static gboolean admit(RpcCall *call, void *region, GError **error)
{
    const Operation *operation = operation_find(rpc_method(call));
    const Api__Token *token = api_token(call);
    gboolean is_forwarded = *api_pass(call)->caller.region != '\0';
    if (!token)
        return is_forwarded ? fail(error, ERR_UNAUTHENTICATED, "the call is on no client's behalf")
                            : check_strangers_rate(call, error) && operation->handler(call, region, error);
    Demand *demand = demand_of(region, rpc_caller(call));
    if (!(is_forwarded || check_rate(call, region, demand, error)) ||
        !operation_permit(operation, token, error) || !check_share(call, region, demand, error))
        return FALSE;
    open_calls++;
    demand->open_calls++;
    gboolean ok = is_forwarded || g_str_equal(token->id, ADMIN_CALLER)
                      ? router_serve(call, region, operation, error)
                      : route_watched(call, region, operation, error);
    open_calls--;
    demand->open_calls--;
    return ok;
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
                                 authenticate_client,      scheduler_is_healthy, api_finished };
    if (!peers_start(region, &scheduler->tls, error) ||
        (peers_count(region) && !serve_peers(scheduler, options, error)))
        return NULL;
    sharing_start(region);
    coro_spawn(keep_rechecking, region);
    return rpc_serve(&options, error);
}
