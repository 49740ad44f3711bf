#include "scheduler/server/shares.h"

#include "scheduler/etcd/upkeep.h"
#include "scheduler/server/api.h"
#include "scheduler/state/access.h"
#include "scheduler/state/demand.h"
#include "scheduler/state/space.h"
#include "scheduler/state/write_rate.h"

#define STRANGERS_PER_SECOND 100
#define STRANGERS_AT_ONCE 200
/* About what a call adds to etcd beside its request: a record, a stamp and an audit event. */
#define CALL_OVERHEAD_BYTES 1024

static uint32_t open_calls;

static Demand *demand_of_caller(RpcCall *call, const Region *region)
{
    static Demand strangers;
    return api_token(call) ? demand_of(region, api_token(call)->tenant) : &strangers;
}

static gboolean check_room(const Api__Token *token, const Demand *demand, uint32_t limit, GError **error)
{
    if (!token)
        return demand->open_calls < STRANGERS_AT_ONCE ||
               fail(error, ERR_UNAVAILABLE, "the scheduler has its limit of %d open calls with no token",
                    STRANGERS_AT_ONCE);
    return open_calls < (demand->open_calls < limit / SHARES ? limit : limit - limit / 8) ||
           fail(error, ERR_EXHAUSTED,
                "the scheduler has %u open calls, and %u of them are tenant %s's: end some, or call another",
                open_calls, demand->open_calls, token->tenant);
}

gboolean shares_enter(RpcCall *call, const Region *region, GError **error)
{
    Demand *demand = demand_of_caller(call, region);
    if (!check_room(api_token(call), demand, region->config->max_open_calls, error)) {
        api_pass(call)->is_unrecorded = TRUE;
        return FALSE;
    }
    api_pass(call)->is_counted = TRUE;
    demand->open_calls++;
    open_calls += api_token(call) != NULL;
    return TRUE;
}

void shares_leave(RpcCall *call, const Region *region)
{
    if (!api_pass(call)->is_counted)
        return;
    demand_of_caller(call, region)->open_calls--;
    open_calls -= api_token(call) != NULL;
}

/* Each call moves the time on by its share of a second, and that may run a second ahead. */
static gboolean is_within_rate(Demand *demand, uint32_t per_second)
{
    int64_t second_ns = 1000L * G_USEC_PER_SEC, now_ns = 1000 * g_get_monotonic_time();
    int64_t next_ns = MAX(demand->rate_time_ns, now_ns) + second_ns / per_second;
    if (next_ns > now_ns + second_ns)
        return FALSE;
    demand->rate_time_ns = next_ns;
    return TRUE;
}

gboolean shares_check_rate(RpcCall *call, const Region *region, GError **error)
{
    const Api__Token *token = api_token(call);
    const Api__Quota *quota = token ? access_tenant(region->access, token->tenant)->quota : NULL;
    if (token && !(quota && quota->calls_limit_case))
        return TRUE;
    uint32_t per_second = token ? quota->calls_per_second : STRANGERS_PER_SECOND;
    if (per_second && is_within_rate(demand_of_caller(call, region), per_second))
        return TRUE;
    api_pass(call)->is_unrecorded = TRUE;
    if (!token)
        return fail(error, ERR_UNAVAILABLE, "the scheduler takes %u such calls a second", per_second);
    return fail(error, ERR_EXHAUSTED, "tenant %s is past its limit of %u calls a second", token->tenant,
                per_second);
}

/* Runners, inputs and timers are checked where they are written, so that a repeated call is still answered.
 */
static const struct {
    const char *method;
    SpaceUse use;
} adding_calls[] = {
    { "CreateSnapshot", SPACE_FOR_WORK },    { "RewindRunner", SPACE_FOR_WORK },
    { "ApplyTemplate", SPACE_FOR_SETTINGS }, { "SetSecret", SPACE_FOR_SETTINGS },
    { "PushCode", SPACE_FOR_SETTINGS },      { "ImportImage", SPACE_FOR_SETTINGS },
    { "CreateToken", SPACE_FOR_SETTINGS },   { "StartRollout", SPACE_FOR_SETTINGS },
};

gboolean shares_check_etcd(RpcCall *call, const Region *region, const Operation *operation, GError **error)
{
    const char *tenant = api_token(call)->tenant;
    if (!(operation->traits & QUIET))
        upkeep_await_room(region->upkeep);
    for (size_t i = 0; i < G_N_ELEMENTS(adding_calls); i++) {
        if (!g_str_equal(adding_calls[i].method, operation->method))
            continue;
        size_t bytes =
            operation->traits & STREAMED ? 0 : protobuf_c_message_get_packed_size(rpc_request(call));
        return space_check(region, tenant, adding_calls[i].use, error) &&
               write_rate_take(region, tenant, CALL_OVERHEAD_BYTES + bytes, WRITE_ORDINARY, error);
    }
    return TRUE;
}
