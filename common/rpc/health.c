#include "common/rpc/standard.h"
#include "grpc/health/v1/health.pb-c.h"

#define WATCH_INTERVAL_MS 500

static Health__HealthCheckResponse assess(RpcCall *call, const RpcServerOptions *server)
{
    const Health__HealthCheckRequest *request = rpc_request(call);
    Health__HealthCheckResponse response = HEALTH__HEALTH_CHECK_RESPONSE__INIT;
    if (*request->service && !g_str_equal(request->service, server->service->name))
        response.status = HEALTH__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVICE_UNKNOWN;
    else if (server->is_healthy(server->context))
        response.status = HEALTH__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVING;
    else
        response.status = HEALTH__HEALTH_CHECK_RESPONSE__SERVING_STATUS__NOT_SERVING;
    return response;
}

static gboolean check(RpcCall *call, void *server, GError **error)
{
    Health__HealthCheckResponse response = assess(call, server);
    if (response.status == HEALTH__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVICE_UNKNOWN)
        return fail(error, ERR_NOT_FOUND, "this server has no such service");
    return rpc_reply(call, &response);
}

static gboolean watch(RpcCall *call, void *server, GError **error)
{
    Health__HealthCheckResponse last = HEALTH__HEALTH_CHECK_RESPONSE__INIT;
    do {
        Health__HealthCheckResponse response = assess(call, server);
        if (response.status != last.status && !rpc_send(call, &response, error))
            return FALSE;
        last = response;
    } while (coro_sleep(WATCH_INTERVAL_MS));
    return coro_check(error);
}

const RpcService *const health_service = &health__health__descriptor;
const RpcRoute health_routes[] = { { "Check", check }, { "Watch", watch }, { NULL } };
