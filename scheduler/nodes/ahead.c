#include "scheduler/nodes/ahead.h"

#include "scheduler/control/reconcile.h"
#include "scheduler/state/fleet.h"

gboolean ahead_store(const Region *region, const Stored__Runner *runner, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) cause = NULL;
    return fleet_call(region->fleet, runner->node, "StoreChanges", instance_of(runner, arena),
                      TRANSFER_TIMEOUT_MS, arena, &cause) ||
           error_is(cause, ERR_EXHAUSTED) || fail_with(error, cause);
}

void ahead_fetch(const Region *region, const Stored__Runner *runner, const char *node)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) ignored = NULL;
    Cluster__StartRunnerRequest *request = start_request_of(region, runner, arena, &ignored);
    if (!request)
        return;
    request->assignment->epoch = 0;
    fleet_call(region->fleet, node, "PrepareRunner", request, TRANSFER_TIMEOUT_MS, arena, &ignored);
}
