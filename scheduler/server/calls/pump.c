#include "scheduler/server/calls/pump.h"

/* If a send fails, the handler hears why from the onward call. */
static void run(void *arg)
{
    Pump *pump = arg;
    g_autoptr(GError) ignored = NULL;
    if (pump->first && !pump->send(pump->onward, pump->first, &ignored))
        return;
    for (;;) {
        g_autoptr(Arena) arena = arena_new();
        const void *request = rpc_receive(pump->client, arena, &pump->error);
        if (!request)
            break;
        pump->has_received = TRUE;
        if (!pump->send(pump->onward, request, &ignored))
            return;
    }
    /* Input that broke off must not look complete. */
    if (!pump->error)
        rpc_close_send(pump->onward);
    else if (!coro_cancelled())
        coro_cancel(pump->handler);
}

void pump_start(Pump *pump)
{
    pump->handler = coro_self();
    pump->coro = coro_start(run, pump);
}

void pump_stop(Pump *pump, GError **error)
{
    g_clear_pointer(&pump->coro, coro_stop);
    if (*error && error_is(pump->error, ERR_INVALID)) {
        g_clear_error(error);
        g_propagate_error(error, g_steal_pointer(&pump->error));
    }
    g_clear_error(&pump->error);
}
