#include "scheduler/nodes/precopy.h"

#include "scheduler/control/reconciler/node_client.h"
#include "scheduler/state/cluster/fleet.h"

gboolean precopy_store(const SchedulerContext *context, const Stored__Runner *runner, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) cause = NULL;
    return fleet_call(context->fleet, runner->node, "StoreChanges", instance_of(runner, arena),
                      TRANSFER_TIMEOUT_MS, arena, &cause) ||
           error_is(cause, ERR_EXHAUSTED) || fail_with(error, cause);
}

void precopy_fetch(const SchedulerContext *context, const Stored__Runner *runner, const char *node)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) ignored = NULL;
    Cluster__StartRunnerRequest *request = start_request_of(context, runner, arena, &ignored);
    if (!request)
        return;
    request->assignment->epoch = 0;
    fleet_call(context->fleet, node, "PrepareRunner", request, TRANSFER_TIMEOUT_MS, arena, &ignored);
}
