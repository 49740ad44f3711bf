/* The RPC that reads and follows lifecycle events. */
#include "common/base/text.h"
#include "scheduler/server/calls/api.h"
#include "scheduler/server/calls/router.h"
#include "scheduler/state/runners/lifecycle_log.h"

static gboolean matches(const Api__LifecycleEvent *event, const Api__ReadLifecycleRequest *request)
{
    return (!*request->runner || g_str_equal(request->runner, event->runner) ||
            g_str_equal(request->runner, event->runner_id)) &&
           (!*request->node || g_str_equal(request->node, event->node));
}

API_HANDLER(api_read_lifecycle)
{
    Api__ReadLifecycleRequest *request = rpc_request(call);
    if (!router_read_filter(context, &request->runner, rpc_arena(call), error) ||
        (*request->node && !name_check("node", request->node, error)))
        return FALSE;
    LifecycleLog *lifecycle_log = ((SchedulerContext *)context)->lifecycle_log;
    for (int64_t cursor = request->cursor; coro_check(error);) {
        g_autoptr(Arena) arena = arena_new();
        Api__ReadLifecycleResponse response = API__READ_LIFECYCLE_RESPONSE__INIT;
        response.cursor = cursor;
        g_autoptr(GPtrArray) events =
            lifecycle_log_read(lifecycle_log, rpc_caller(call), &response.cursor, arena, error);
        if (!events)
            return FALSE;
        for (guint i = 0; i < events->len; i++)
            if (matches(events->pdata[i], request))
                message_append(arena, &response, events, events->pdata[i]);
        if (response.cursor == cursor && !request->follow)
            return TRUE;
        if (response.cursor == cursor)
            cond_wait(lifecycle_log_grown(lifecycle_log), FOREVER);
        else if (!rpc_send(call, &response, error))
            return FALSE;
        cursor = response.cursor;
    }
    return FALSE;
}
