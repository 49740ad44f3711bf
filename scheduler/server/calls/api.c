#include "scheduler/server/calls/api.h"

#include "common/base/text.h"

#define SILENCE_MS 60000

static RunnerHandle *open_in_scope(RpcCall *call, SchedulerContext *context, const char *name,
                                   AccessScope scope, GError **error)
{
    api_note_name(call, name);
    return name_check("runner", name, error) ? runner_open(context, rpc_caller(call), name, scope) : NULL;
}

RunnerHandle *api_open_runner(RpcCall *call, SchedulerContext *context, const char *name, GError **error)
{
    return open_in_scope(call, context, name, api_call_context(call)->scope, error);
}

RunnerHandle *api_open_name_unscoped(RpcCall *call, SchedulerContext *context, const char *name,
                                     GError **error)
{
    return open_in_scope(call, context, name, SCOPE_ALL_RUNNERS, error);
}

static void end_silence(void *handler)
{
    if (coro_sleep(SILENCE_MS))
        coro_cancel(handler);
}

void *api_receive_promptly(RpcCall *call, Arena *arena, GError **error)
{
    g_autoptr(Coro) watchdog = coro_start(end_silence, coro_self());
    return rpc_receive(call, arena, error);
}
