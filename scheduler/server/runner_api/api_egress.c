/* The RPCs for a runner's egress rules. */
#include "scheduler/control/requests/egress.h"
#include "scheduler/core/allowance.h"
#include "scheduler/server/calls/api.h"

/* Takes the view, which is NULL after an error. */
static gboolean reply_with_egress(RpcCall *call, RunnerView *taken)
{
    g_autoptr(RunnerView) view = taken;
    if (!view)
        return FALSE;
    const Api__Template *spec = allowance_spec(view->runner, rpc_arena(call));
    Api__Egress egress = API__EGRESS__INIT;
    egress.rules = spec->egress;
    egress.n_rules = spec->n_egress;
    for (size_t i = 0; i < spec->n_credentials; i++)
        message_append(rpc_arena(call), &egress, credential_hosts, spec->credentials[i]->host);
    api_note_runner(call, view->runner);
    return rpc_reply(call, &egress);
}

API_HANDLER(api_get_egress)
{
    const Api__GetEgressRequest *request = rpc_request(call);
    g_autoptr(RunnerHandle) handle = api_open_runner(call, context, request->name, error);
    return handle && reply_with_egress(call, runner_read(handle, error));
}

API_HANDLER(api_update_egress)
{
    const Api__UpdateEgressRequest *request = rpc_request(call);
    api_note_words(call, "allow", request->allow, request->n_allow);
    api_note_words(call, "remove", request->remove, request->n_remove);
    g_autoptr(RunnerHandle) handle = api_open_runner(call, context, request->name, error);
    return handle && reply_with_egress(call, egress_update(handle, request, error));
}
