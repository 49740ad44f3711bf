#include "scheduler/control/requests/await.h"

#include "scheduler/control/reconciler/reconcile.h"
#include "scheduler/control/reconciler/transition.h"
#include "scheduler/state/cluster/fleet.h"

/* How long a caller waits for a runner that no node takes. */
#define TIMEOUT_MS 10000
/* A change of a node's state does not wake those who wait for a runner, so they look again this often. */
#define RECHECK_MS 250

gboolean node_is_ready(const RunnerHandle *handle, const Stored__Runner *runner)
{
    return fleet_node(handle->context->fleet, runner->node).state == NODE_READY;
}

gboolean check_not_deleting(const Stored__Runner *runner, GError **error)
{
    return runner->state != STATE_DELETING ||
           fail(error, ERR_NOT_FOUND, "runner \"%s\" is being deleted", runner->name);
}

static gboolean is_in_reach(const RunnerHandle *handle, const Stored__Runner *runner)
{
    return runner->state == STATE_RUNNING && node_is_ready(handle, runner);
}

gboolean is_up(const RunnerHandle *handle, const Stored__Runner *runner)
{
    return is_in_reach(handle, runner) && !(runner->swap && runner->swap->at_start);
}

gboolean apply_trigger(RunnerHandle *handle, RunnerView **view, Trigger trigger, GError **error)
{
    return view_replace(view, transition_apply(handle, (*view)->runner->id, &trigger, error));
}

gboolean await_progress(RunnerHandle *handle, RunnerView **view, GError **error)
{
    reconcile_if_due(handle, *view);
    return runner_await_change(handle, view, deadline_in(RECHECK_MS), error);
}

gboolean await_running(RunnerHandle *handle, RunnerView **view, GError **error)
{
    for (int64_t deadline = FOREVER, silence_deadline = FOREVER;;) {
        const Stored__Runner *runner = (*view)->runner;
        if (is_up(handle, runner))
            return TRUE;
        if (!lifecycle_check_here(runner, error))
            return FALSE;
        if (runner->state == STATE_FAILED)
            return fail(error, ERR_PRECONDITION, "runner \"%s\" could not start: %s", runner->name,
                        runner->problem);
        if (lifecycle_is_unplaceable(runner)) {
            deadline = MIN(deadline, deadline_in(TIMEOUT_MS));
            if (deadline_passed(deadline))
                return fail(error, ERR_UNAVAILABLE, "runner \"%s\" is still waiting to start: %s",
                            runner->name, runner->problem);
        }
        if (lifecycle_is_live(runner) && !node_is_ready(handle, runner)) {
            /* Time enough for the node to be found lost, and for another to be trusted with the runner. */
            int64_t lease_ms = (int64_t)handle->context->config->node_lease_ms;
            silence_deadline = MIN(silence_deadline, deadline_in(TIMEOUT_MS + 2 * lease_ms));
            if (deadline_passed(silence_deadline))
                return check_reachable(handle, runner, error) ||
                       fail_in(error, "no other node can take over: ");
        }
        gboolean on_its_way = runner->state == STATE_STARTING || is_in_reach(handle, runner) ||
                              (runner->wake_wanted && runner->state != STATE_DELETING);
        if (!(on_its_way ? await_progress(handle, view, error)
                         : apply_trigger(handle, view, (Trigger){ .kind = TRIGGER_WAKE }, error)))
            return FALSE;
    }
}

gboolean check_reachable(const RunnerHandle *handle, const Stored__Runner *runner, GError **error)
{
    return !lifecycle_is_live(runner) || node_is_ready(handle, runner) ||
           fail(error, ERR_UNAVAILABLE, "runner \"%s\" is on node %s, which is unreachable", runner->name,
                runner->node);
}
