/* The RPCs that swap and pin one runner's code. */
#include "scheduler/control/requests/swaps.h"
#include "scheduler/server/calls/api.h"

API_HANDLER(api_swap_runner)
{
    const Api__SwapRunnerRequest *request = rpc_request(call);
    api_note_words(call, request->pin ? "pin to" : "to", &request->code, 1);
    g_autoptr(RunnerHandle) handle = api_open_runner(call, context, request->name, error);
    return handle && api_reply_with_runner(call, context, swap_request(handle, request, error));
}

API_HANDLER(api_pin_runner)
{
    const Api__PinRunnerRequest *request = rpc_request(call);
    api_note_words(call, NULL, (char *[]){ request->pinned ? "pin" : "unpin" }, 1);
    g_autoptr(RunnerHandle) handle = api_open_runner(call, context, request->name, error);
    return handle && api_reply_with_runner(call, context, swap_pin(handle, request->pinned, error));
}
