#include "scheduler/server/gate.h"

#include "scheduler/server/api.h"

static char *authenticate(RpcCall *call, void *scheduler, GError **error)
{
    const char *token = rpc_token(call);
    if (secret_equals(token, ((Scheduler *)scheduler)->admin_token) ||
        g_str_equal(rpc_method(call), "JoinNode"))
        return g_strdup(ADMIN_TENANT);
    error_set(error, ERR_UNAUTHENTICATED,
              *token ? "the token is not valid for this cluster"
                     : "the call has no \"authorization: Bearer TOKEN\"");
    return NULL;
}

RpcServer *gate_open(Scheduler *scheduler, GError **error)
{
    RpcServerOptions options = { scheduler->region.config->listen,
                                 &scheduler->tls,
                                 FALSE,
                                 &api__torpor__descriptor,
                                 api_routes,
                                 scheduler,
                                 authenticate,
                                 scheduler_is_healthy,
                                 api_finished };
    return rpc_serve(&options, error);
}
