#include "scheduler/control/requests/deadline.h"

#include "proto/limits.h"
#include "scheduler/control/reconciler/node_client.h"
#include "scheduler/control/requests/await.h"
#include "scheduler/state/cluster/fleet.h"

#define QUIESCE_TIMEOUT_MS 10000

Stored__TurnDeadline *deadline_terms_new(gboolean force, uint64_t deadline_ms, Arena *arena, GError **error)
{
    if (deadline_ms > LIMIT_DEADLINE_MS) {
        error_set(error, ERR_INVALID, "a deadline is at most 7d");
        return NULL;
    }
    Stored__TurnDeadline *deadline_terms = message_new(arena, &stored__turn_deadline__descriptor);
    deadline_terms->force = force;
    deadline_terms->deadline_time_us =
        g_get_real_time() + (int64_t)(deadline_ms || force ? deadline_ms : USUAL_DEADLINE_MS) * 1000;
    return deadline_terms;
}

gboolean deadline_terms_expired(const Stored__TurnDeadline *deadline_terms)
{
    return g_get_real_time() >= deadline_terms->deadline_time_us;
}

gboolean deadline_terms_force_now(const Stored__TurnDeadline *deadline_terms)
{
    return deadline_terms->force && deadline_terms_expired(deadline_terms);
}

gboolean await_input_end(RunnerHandle *handle, RunnerView **view, const Stored__TurnDeadline *deadline_terms,
                         GError **error)
{
    while ((*view)->runner->state == STATE_RUNNING && mailbox_pending((*view)->mailbox) &&
           !deadline_terms_force_now(deadline_terms)) {
        g_autoptr(Arena) arena = arena_new();
        g_autoptr(GError) cause = NULL;
        Cluster__SettleRunnerRequest request = CLUSTER__SETTLE_RUNNER_REQUEST__INIT;
        request.instance = instance_of((*view)->runner, arena);
        request.only_input = TRUE;
        const Cluster__Quiescence *settlement =
            fleet_call(handle->context->fleet, (*view)->runner->node, "SettleRunner", &request,
                       QUIESCE_TIMEOUT_MS, arena, &cause);
        if (settlement && !settlement->has_input)
            return TRUE;
        if (cause && !error_is(cause, ERR_ABORTED))
            return fail_with(error, cause);
        if (deadline_terms_expired(deadline_terms) && !deadline_terms->force)
            return fail(error, ERR_PRECONDITION,
                        "runner \"%s\" is still handling input %" PRIu64
                        " at the deadline; allow more time, cancel "
                        "the input, or interrupt it with --force",
                        handle->name, (*view)->mailbox->ended_input + 1);
        /* The node has waited a moment before it answered, unless it refused the call. */
        if (!(cause ? await_progress(handle, view, error) : runner_await_change(handle, view, 0, error)))
            return FALSE;
    }
    return TRUE;
}
