#include "scheduler/server/calls/call_limits.h"

#include "scheduler/etcd/upkeep.h"
#include "scheduler/server/calls/api.h"
#include "scheduler/state/tenants/access.h"
#include "scheduler/state/tenants/counters.h"
#include "scheduler/state/tenants/space.h"
#include "scheduler/state/tenants/write_rate.h"

#define UNAUTHENTICATED_PER_SECOND 100
#define UNAUTHENTICATED_AT_ONCE 200
/* About what a call adds to etcd beside its request: a record, a replication version and an audit event. */
#define CALL_OVERHEAD_BYTES 1024

static uint32_t open_calls;

static TenantCounters *counters_of_caller(RpcCall *call, const SchedulerContext *context)
{
    static TenantCounters unauthenticated;
    return api_token(call) ? tenant_counters_of(context, api_token(call)->tenant) : &unauthenticated;
}

static gboolean check_room(const Api__Token *token, const TenantCounters *counters, uint32_t limit,
                           GError **error)
{
    if (!token)
        return counters->open_calls < UNAUTHENTICATED_AT_ONCE ||
               fail(error, ERR_UNAVAILABLE, "the scheduler has its limit of %d open calls with no token",
                    UNAUTHENTICATED_AT_ONCE);
    return open_calls < (counters->open_calls < limit / SHARES ? limit : limit - limit / 8) ||
           fail(error, ERR_EXHAUSTED,
                "the scheduler has %u open calls, and %u of them are tenant %s's: end some, or call another",
                open_calls, counters->open_calls, token->tenant);
}

gboolean call_limits_enter(RpcCall *call, const SchedulerContext *context, GError **error)
{
    TenantCounters *counters = counters_of_caller(call, context);
    if (!check_room(api_token(call), counters, context->config->max_open_calls, error)) {
        api_call_context(call)->skips_audit = TRUE;
        return FALSE;
    }
    api_call_context(call)->is_counted = TRUE;
    counters->open_calls++;
    open_calls += api_token(call) != NULL;
    return TRUE;
}

void call_limits_leave(RpcCall *call, const SchedulerContext *context)
{
    if (!api_call_context(call)->is_counted)
        return;
    counters_of_caller(call, context)->open_calls--;
    open_calls -= api_token(call) != NULL;
}

gboolean call_limits_check_rate(RpcCall *call, const SchedulerContext *context, GError **error)
{
    const Api__Token *token = api_token(call);
    const Api__Quota *quota = token ? access_tenant(context->access, token->tenant)->quota : NULL;
    if (token && !(quota && quota->calls_limit_case))
        return TRUE;
    uint32_t per_second = token ? quota->calls_per_second : UNAUTHENTICATED_PER_SECOND;
    Rate rate = { .per_second = per_second, .burst = per_second };
    if (per_second &&
        rate_limiter_take(&counters_of_caller(call, context)->call_rate, rate, g_get_monotonic_time()))
        return TRUE;
    api_call_context(call)->skips_audit = TRUE;
    if (!token)
        return fail(error, ERR_UNAVAILABLE, "the scheduler takes %u such calls a second", per_second);
    /* The SDKs of version 0.1.0 match the end of this message. */
    return fail_because(error, ERR_EXHAUSTED, REASON_RATE_LIMITED,
                        "tenant %s is past its limit of %u calls a second", token->tenant, per_second);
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

gboolean call_limits_check_etcd(RpcCall *call, const SchedulerContext *context, const Operation *operation,
                                GError **error)
{
    const char *tenant = api_token(call)->tenant;
    if (!(operation->traits & NOT_AUDITED))
        upkeep_await_space(context->upkeep);
    for (size_t i = 0; i < G_N_ELEMENTS(adding_calls); i++) {
        if (!g_str_equal(adding_calls[i].method, operation->method))
            continue;
        size_t bytes =
            operation->traits & STREAMED ? 0 : protobuf_c_message_get_packed_size(rpc_request(call));
        return space_check(context, tenant, adding_calls[i].use, error) &&
               write_rate_take(context, tenant, CALL_OVERHEAD_BYTES + bytes, WRITE_ORDINARY, error);
    }
    return TRUE;
}
