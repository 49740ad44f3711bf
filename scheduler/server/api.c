#include "scheduler/server/api.h"

#include "common/base/text.h"

#define SILENCE_MS 60000

Entry *api_open_entry(RpcCall *call, Region *region, const char *name, GError **error)
{
    api_note_name(call, name);
    return name_check("runner", name, error) ? entry_open(region, rpc_caller(call), name) : NULL;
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
