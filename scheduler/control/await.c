#include "scheduler/control/await.h"

#include "scheduler/control/reconcile.h"
#include "scheduler/state/fleet.h"

/* How long a caller waits for a runner that no node takes. */
#define PATIENCE_MS 10000
/* A change of a node's state wakes no one. */
#define RECHECK_MS 250

gboolean node_is_ready(const Entry *entry, const Stored__Runner *runner)
{
    return fleet_member(entry->region->fleet, runner->node).state == NODE_READY;
}

gboolean check_kept(const Stored__Runner *runner, GError **error)
{
    return runner->state != STATE_DELETING ||
           fail(error, ERR_NOT_FOUND, "runner \"%s\" is being deleted", runner->name);
}

static gboolean is_in_reach(const Entry *entry, const Stored__Runner *runner)
{
    return runner->state == STATE_RUNNING && node_is_ready(entry, runner);
}

gboolean is_up(const Entry *entry, const Stored__Runner *runner)
{
    return is_in_reach(entry, runner) && !(runner->swap && runner->swap->at_start);
}

gboolean apply_cause(Entry *entry, View **view, Cause cause, GError **error)
{
    return view_replace(view, reconcile_apply(entry, (*view)->runner->id, &cause, error));
}

gboolean await_progress(Entry *entry, View **view, GError **error)
{
    reconcile_if_due(entry, *view);
    return entry_await(entry, view, deadline_in(RECHECK_MS), error);
}

gboolean await_running(Entry *entry, View **view, GError **error)
{
    for (int64_t deadline = FOREVER, silence_deadline = FOREVER;;) {
        const Stored__Runner *runner = (*view)->runner;
        if (is_up(entry, runner))
            return TRUE;
        if (!lifecycle_check_here(runner, error))
            return FALSE;
        if (runner->state == STATE_FAILED)
            return fail(error, ERR_PRECONDITION, "runner \"%s\" could not start: %s", runner->name,
                        runner->problem);
        if (lifecycle_is_unplaceable(runner)) {
            deadline = MIN(deadline, deadline_in(PATIENCE_MS));
            if (deadline_passed(deadline))
                return fail(error, ERR_UNAVAILABLE, "runner \"%s\" is still waiting to start: %s",
                            runner->name, runner->problem);
        }
        if (lifecycle_is_live(runner) && !node_is_ready(entry, runner)) {
            /* Time enough for the node to be found lost, and for another to be trusted with the runner. */
            int64_t lease_ms = (int64_t)entry->region->config->node_lease_ms;
            silence_deadline = MIN(silence_deadline, deadline_in(PATIENCE_MS + 2 * lease_ms));
            if (deadline_passed(silence_deadline))
                return check_reachable(entry, runner, error) ||
                       fail_in(error, "no other node can take over: ");
        }
        gboolean on_its_way = runner->state == STATE_STARTING || is_in_reach(entry, runner) ||
                              (runner->wake_wanted && runner->state != STATE_DELETING);
        if (!(on_its_way ? await_progress(entry, view, error)
                         : apply_cause(entry, view, (Cause){ CAUSE_WAKE }, error)))
            return FALSE;
    }
}

gboolean check_reachable(const Entry *entry, const Stored__Runner *runner, GError **error)
{
    return !lifecycle_is_live(runner) || node_is_ready(entry, runner) ||
           fail(error, ERR_UNAVAILABLE, "runner \"%s\" is on node %s, which is unreachable", runner->name,
                runner->node);
}
