#include "nodeagent/agent/actions/swap.h"

#include "common/base/failpoint.h"
#include "nodeagent/agent/instance/instance_internal.h"
#include "nodeagent/agent/instance/quiesce.h"
#include "nodeagent/agent/running/supervisor.h"
#include "proto/limits.h"

#define RECHECK_MS 250

static gboolean check_running(const Instance *instance, uint64_t epoch, GError **error)
{
    return coro_check(error) && (instance_is_running(instance, epoch) ||
                                 fail(error, ERR_ABORTED, "the runner is not running here"));
}

static gboolean await_supervisor(Instance *instance, uint64_t epoch, GError **error)
{
    while (check_running(instance, epoch, error) && instance->assignment->is_swapping)
        cond_wait(&instance->swap.finished, deadline_in(RECHECK_MS));
    return !*error;
}

/* On success the next input is kept back for a moment. */
static gboolean await_end_of_turn(const Attempt *attempt, GError **error)
{
    Instance *instance = attempt->instance;
    const Stored__TurnDeadline *patience = attempt->plan->swap->patience;
    int64_t deadline_us =
        patience ? patience->deadline_time_us : g_get_real_time() + USUAL_DEADLINE_MS * 1000L;
    while (check_running(instance, attempt->report.instance->epoch, error)) {
        gboolean is_late = g_get_real_time() >= deadline_us;
        if (is_late && patience && patience->force)
            return TRUE;
        gboolean has_input = FALSE;
        if (!quiesce_input(instance, &has_input, error) || !has_input)
            return !*error;
        if (is_late)
            return fail(error, ERR_TIMEOUT,
                        "it is still in a turn at the deadline; allow more time, cancel the input, or "
                        "interrupt it with --force");
    }
    return FALSE;
}

static void hand_to_supervisor(void *arg)
{
    const Attempt *attempt = arg;
    Instance *instance = attempt->instance;
    g_autoptr(Held) held = lock_take(&instance->action);
    if (!instance_is_running(instance, attempt->report.instance->epoch))
        return;
    supervisor_suspend(instance);
    failpoint("swap-suspended");
    instance->assignment->is_swapping = TRUE;
    supervisor_start(instance, FALSE);
}

/* The supervisor can be stopped at any step, and then asks afresh what to do. */
static void drop_replaced(Instance *instance, const Cluster__SwapRunnerRequest *request)
{
    g_autoptr(Held) held = lock_take(&instance->action);
    if (!instance_is_running(instance, request->instance->epoch) || !instance->assignment->is_swapping ||
        !instance->swap.in_hand || !request->plan || instance->swap.in_hand >= request->plan->last_swap)
        return;
    supervisor_stop(instance);
    supervisor_start(instance, FALSE);
}

gboolean swap_order(Instance *instance, const Cluster__SwapRunnerRequest *request, GError **error)
{
    uint64_t epoch = request->instance->epoch;
    drop_replaced(instance, request);
    g_autoptr(Held) held = lock_take(&instance->swap.ordering);
    g_autoptr(Attempt) attempt =
        await_supervisor(instance, epoch, error) ? attempt_new(instance, request->plan, error) : NULL;
    if (!attempt || attempt->report.swap <= instance->swap.ended)
        return attempt != NULL;
    g_autoptr(GError) cause = NULL;
    if (!attempt_stage(attempt, &cause) || !await_end_of_turn(attempt, &cause)) {
        g_clear_pointer(&instance->swap.staged, g_free);
        if (check_running(instance, epoch, error) && attempt_report_failure(attempt, cause, error))
            instance->swap.ended = MAX(instance->swap.ended, attempt->report.swap);
        return !*error;
    }
    /* Out of reach of the call's cancellation, which would cut the old process's grace short. */
    coro_join(coro_start(hand_to_supervisor, attempt));
    return await_supervisor(instance, epoch, error);
}
