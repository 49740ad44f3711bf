#include "common/base/text.h"
#include "scheduler/server/api.h"
#include "scheduler/server/router.h"
#include "scheduler/state/chronicle.h"

static gboolean matches(const Api__LifecycleEvent *event, const Api__ReadLifecycleRequest *request)
{
    return (!*request->runner || g_str_equal(request->runner, event->runner) ||
            g_str_equal(request->runner, event->runner_id)) &&
           (!*request->node || g_str_equal(request->node, event->node));
}

API_HANDLER(api_read_lifecycle)
{
    Api__ReadLifecycleRequest *request = rpc_request(call);
    if (!router_read_filter(region, &request->runner, rpc_arena(call), error) ||
        (*request->node && !name_check("node", request->node, error)))
        return FALSE;
    Chronicle *chronicle = ((Region *)region)->chronicle;
    for (int64_t cursor = request->cursor; coro_check(error);) {
        g_autoptr(Arena) arena = arena_new();
        Api__ReadLifecycleResponse response = API__READ_LIFECYCLE_RESPONSE__INIT;
        response.cursor = cursor;
        g_autoptr(GPtrArray) events =
            chronicle_read(chronicle, rpc_caller(call), &response.cursor, arena, error);
        if (!events)
            return FALSE;
        for (guint i = 0; i < events->len; i++)
            if (matches(events->pdata[i], request))
                message_append(arena, &response, events, events->pdata[i]);
        if (response.cursor == cursor && !request->follow)
            return TRUE;
        if (response.cursor == cursor)
            cond_wait(chronicle_grown(chronicle), FOREVER);
        else if (!rpc_send(call, &response, error))
            return FALSE;
        cursor = response.cursor;
    }
    return FALSE;
}
