#include "scheduler/control/egress.h"

#include "scheduler/control/reconcile.h"
#include "scheduler/core/spec.h"
#include "scheduler/state/fleet.h"

#define PUSH_TIMEOUT_MS 15000
#define RECHECK_MS 250

static gboolean change_rules(Change *change, void *request, GError **error)
{
    Api__Template *spec = arena_copy(change->arena, change->runner.spec, sizeof *spec);
    gboolean changed = FALSE;
    if (!spec_change_egress(spec, request, &changed, change->arena, error))
        return FALSE;
    change->runner.spec = spec;
    change->runner.egress_version += changed;
    return TRUE;
}

/* A node that has no lease passes nothing, and gets its next lease only together with the new rules. */
gboolean egress_push(const Region *region, const Stored__Runner *runner, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    if (!lifecycle_is_live(runner) || fleet_member(region->fleet, runner->node).state != NODE_READY ||
        fleet_call(region->fleet, runner->node, "RefreshGrant", instance_of(runner, arena), PUSH_TIMEOUT_MS,
                   arena, error))
        return TRUE;
    error_recode(error, ERR_UNAVAILABLE);
    return fail_in(error, "the rules are stored, and apply within a lease, but have not been confirmed: ");
}

View *egress_update(Entry *entry, const Api__UpdateEgressRequest *request, GError **error)
{
    g_autoptr(View) view = entry_change(entry, change_rules, (void *)request, error);
    /* A start that is under way may have taken the old rules along. */
    while (view && view->runner->state == STATE_STARTING && *view->runner->node)
        if (!entry_await(entry, &view, deadline_in(RECHECK_MS), error))
            return NULL;
    return view && egress_push(entry->region, view->runner, error) ? g_steal_pointer(&view) : NULL;
}
