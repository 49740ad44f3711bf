#include "nodeagent/calls/call.h"

gboolean call_send(const SandboxCall *call, const void *response, GError **error)
{
    Cluster__VisitResponse envelope = CLUSTER__VISIT_RESPONSE__INIT;
    if (response)
        envelope_put(&envelope, response);
    return rpc_send(call->rpc, &envelope, error);
}

gboolean call_reply(const SandboxCall *call, const void *response)
{
    Cluster__VisitResponse envelope = CLUSTER__VISIT_RESPONSE__INIT;
    envelope_put(&envelope, response);
    return rpc_reply(call->rpc, &envelope);
}

void *call_receive(const SandboxCall *call, Arena *arena, GError **error)
{
    const Cluster__VisitRequest *envelope = rpc_receive(call->rpc, arena, error);
    void *request = envelope ? envelope_get(envelope, call->type) : NULL;
    if (envelope && !request)
        error_set(error, ERR_INVALID, "the request is of another kind than the first");
    return request;
}
