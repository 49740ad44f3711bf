#include "scheduler/control/patience.h"

#include "proto/limits.h"
#include "scheduler/control/await.h"
#include "scheduler/control/reconcile.h"
#include "scheduler/state/fleet.h"

#define SETTLE_TIMEOUT_MS 10000

Stored__Patience *patience_new(gboolean force, uint64_t deadline_ms, Arena *arena, GError **error)
{
    if (deadline_ms > LIMIT_DEADLINE_MS) {
        error_set(error, ERR_INVALID, "a deadline is at most 7d");
        return NULL;
    }
    Stored__Patience *patience = message_new(arena, &stored__patience__descriptor);
    patience->force = force;
    patience->deadline_time_us =
        g_get_real_time() + (int64_t)(deadline_ms || force ? deadline_ms : USUAL_DEADLINE_MS) * 1000;
    return patience;
}

gboolean patience_is_over(const Stored__Patience *patience)
{
    return g_get_real_time() >= patience->deadline_time_us;
}

gboolean patience_forces(const Stored__Patience *patience)
{
    return patience->force && patience_is_over(patience);
}

gboolean patience_await_turn(Entry *entry, View **view, const Stored__Patience *patience, GError **error)
{
    while ((*view)->runner->state == STATE_RUNNING && mailbox_pending((*view)->mailbox) &&
           !patience_forces(patience)) {
        g_autoptr(Arena) arena = arena_new();
        g_autoptr(GError) cause = NULL;
        Cluster__SettleRunnerRequest request = CLUSTER__SETTLE_RUNNER_REQUEST__INIT;
        request.instance = instance_of((*view)->runner, arena);
        request.only_input = TRUE;
        const Cluster__Settlement *settlement =
            fleet_call(entry->region->fleet, (*view)->runner->node, "SettleRunner", &request,
                       SETTLE_TIMEOUT_MS, arena, &cause);
        if (settlement && !settlement->has_input)
            return TRUE;
        if (cause && !error_is(cause, ERR_ABORTED))
            return fail_with(error, cause);
        if (patience_is_over(patience) && !patience->force)
            return fail(error, ERR_PRECONDITION,
                        "runner \"%s\" still has input %" PRIu64
                        " in hand at the deadline; allow more time, cancel "
                        "the input, or interrupt it with --force",
                        entry->name, (*view)->mailbox->ended_input + 1);
        /* The node has waited a moment itself, unless it has refused. */
        if (!(cause ? await_progress(entry, view, error) : entry_await(entry, view, 0, error)))
            return FALSE;
    }
    return TRUE;
}
