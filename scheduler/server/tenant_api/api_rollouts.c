/* The RPCs that start, show and undo rollouts. */
#include "scheduler/rollout/rollout.h"
#include "scheduler/server/calls/api.h"

API_HANDLER(api_start_rollout)
{
    const Api__StartRolloutRequest *request = rpc_request(call);
    api_note_target(call, request->template_, "");
    api_note_words(call, "to", &request->code, 1);
    const Api__Rollout *rollout = rollout_start(context, rpc_caller(call), request, rpc_arena(call), error);
    return rollout && rpc_reply(call, rollout);
}

API_HANDLER(api_get_rollout)
{
    const Api__GetRolloutRequest *request = rpc_request(call);
    const Api__Rollout *rollout =
        rollout_get(context, rpc_caller(call), request->template_, rpc_arena(call), error);
    return rollout && rpc_reply(call, rollout);
}

API_HANDLER(api_undo_rollout)
{
    const Api__UndoRolloutRequest *request = rpc_request(call);
    api_note_target(call, request->template_, "");
    const Api__Rollout *rollout = rollout_undo(context, rpc_caller(call), request, rpc_arena(call), error);
    return rollout && rpc_reply(call, rollout);
}
