#include "scheduler/control/output.h"
#include "scheduler/control/swaps.h"
#include "scheduler/rollout/rollout.h"
#include "scheduler/server/api.h"

API_HANDLER(api_swap_runner)
{
    const Api__SwapRunnerRequest *request = rpc_request(call);
    api_note_words(call, request->pin ? "pin to" : "to", &request->code, 1);
    g_autoptr(Entry) entry = api_open_entry(call, region, request->name, error);
    return entry && api_reply_with_runner(call, region, swap_request(entry, request, error));
}

API_HANDLER(api_pin_runner)
{
    const Api__PinRunnerRequest *request = rpc_request(call);
    api_note_words(call, NULL, (char *[]){ request->pinned ? "pin" : "unpin" }, 1);
    g_autoptr(Entry) entry = api_open_entry(call, region, request->name, error);
    return entry && api_reply_with_runner(call, region, swap_pin(entry, request->pinned, error));
}

API_HANDLER(api_read_output)
{
    const Api__ReadOutputRequest *request = rpc_request(call);
    g_autoptr(GByteArray) output = g_byte_array_new();
    g_autoptr(Entry) entry = api_open_entry(call, region, request->name, error);
    g_autoptr(View) view = entry ? output_gather(entry, output, error) : NULL;
    if (!view)
        return FALSE;
    api_note_runner(call, view->runner);
    Api__ReadOutputResponse response = API__READ_OUTPUT_RESPONSE__INIT;
    response.data = (Binary){ output->len, output->data };
    return rpc_reply(call, &response);
}

API_HANDLER(api_start_rollout)
{
    const Api__StartRolloutRequest *request = rpc_request(call);
    api_note_target(call, request->template_, "");
    api_note_words(call, "to", &request->code, 1);
    const Api__Rollout *rollout = rollout_start(region, rpc_caller(call), request, rpc_arena(call), error);
    return rollout && rpc_reply(call, rollout);
}

API_HANDLER(api_get_rollout)
{
    const Api__GetRolloutRequest *request = rpc_request(call);
    const Api__Rollout *rollout =
        rollout_get(region, rpc_caller(call), request->template_, rpc_arena(call), error);
    return rollout && rpc_reply(call, rollout);
}

API_HANDLER(api_undo_rollout)
{
    const Api__UndoRolloutRequest *request = rpc_request(call);
    api_note_target(call, request->template_, "");
    const Api__Rollout *rollout = rollout_undo(region, rpc_caller(call), request, rpc_arena(call), error);
    return rollout && rpc_reply(call, rollout);
}
