/* The RPCs for a runner's timers. */
#include "scheduler/mailbox/timers.h"
#include "scheduler/server/calls/api.h"

API_HANDLER(api_create_timer)
{
    const Api__CreateTimerRequest *request = rpc_request(call);
    Api__Timer timer = API__TIMER__INIT;
    g_autoptr(RunnerHandle) handle = api_open_runner(call, context, request->name, error);
    g_autoptr(RunnerView) view = handle ? timer_add(handle, request, &timer, error) : NULL;
    if (!view)
        return FALSE;
    api_note_runner(call, view->runner);
    api_note_number(call, "timer", timer.id);
    return rpc_reply(call, &timer);
}

API_HANDLER(api_list_timers)
{
    const Api__ListTimersRequest *request = rpc_request(call);
    Api__ListTimersResponse response = API__LIST_TIMERS_RESPONSE__INIT;
    g_autoptr(RunnerHandle) handle = api_open_runner(call, context, request->name, error);
    g_autoptr(RunnerView) view = handle ? runner_read(handle, error) : NULL;
    if (view)
        api_note_runner(call, view->runner);
    return view && timers_list(context, view->runner, &response, rpc_arena(call), error) &&
           rpc_reply(call, &response);
}

API_HANDLER(api_delete_timer)
{
    const Api__DeleteTimerRequest *request = rpc_request(call);
    g_autoptr(RunnerHandle) handle = api_open_runner(call, context, request->name, error);
    api_note_number(call, "timer", request->id);
    g_autoptr(RunnerView) view = handle ? timer_remove(handle, request->id, error) : NULL;
    if (view)
        api_note_runner(call, view->runner);
    return view && rpc_reply(call, &(Api__DeleteTimerResponse)API__DELETE_TIMER_RESPONSE__INIT);
}
