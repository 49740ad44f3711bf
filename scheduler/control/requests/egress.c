#include "scheduler/control/requests/egress.h"

#include "scheduler/control/reconciler/node_client.h"
#include "scheduler/core/spec.h"
#include "scheduler/state/cluster/fleet.h"

#define RECHECK_MS 250

static gboolean change_rules(RunnerChange *change, void *request, GError **error)
{
    Api__Template *spec = arena_copy(change->arena, change->runner.spec, sizeof *spec);
    gboolean changed = FALSE;
    if (!spec_change_egress(spec, request, &changed, change->arena, error))
        return FALSE;
    change->runner.spec = spec;
    change->runner.egress_version += changed;
    return TRUE;
}

RunnerView *egress_update(RunnerHandle *handle, const Api__UpdateEgressRequest *request, GError **error)
{
    g_autoptr(RunnerView) view = runner_change(handle, change_rules, (void *)request, error);
    /* A start that is under way may have taken the old rules along. */
    while (view && view->runner->state == STATE_STARTING && *view->runner->node)
        if (!runner_await_change(handle, &view, deadline_in(RECHECK_MS), error))
            return NULL;
    return view && node_push_egress(handle->context, view->runner, error) ? g_steal_pointer(&view) : NULL;
}
