#include "scheduler/rollout/wave.h"

#include "common/base/failpoint.h"
#include "scheduler/control/requests/await.h"
#include "scheduler/core/release.h"
#include "scheduler/rollout/failures.h"
#include "scheduler/state/catalog/templates.h"

#define RECHECK_MS 250
#define PARALLEL_READS 16

/* A runner that is not placed follows the rollout when it is placed. A rollout that has been undone meanwhile
 * begins no swap, since the write compares the template. */
static gboolean follow(RunnerChange *change, void *arg, GError **error)
{
    const RolloutState *state = arg;
    Stored__Runner *runner = &change->runner;
    const Stored__Template *template =
        *runner->node && g_str_equal(runner->spec->name, state->name)
            ? catalog_template_of(change->context, runner, change->txn, change->arena, error)
            : NULL;
    if (template)
        release_follow(runner, template, state->rollout->status->start_time_us, change->arena);
    return !*error;
}

static gboolean is_swapping(const RunnerHandle *handle, const Stored__Runner *runner)
{
    return runner->swap && (runner->state == STATE_RUNNING || runner->state == STATE_STARTING) &&
           node_is_ready(handle, runner);
}

static gboolean swap_member(void *arg, size_t index, GError **error)
{
    RolloutState *state = arg;
    g_autoptr(GError) cause = NULL;
    g_autoptr(RunnerHandle) handle =
        runner_open(state->context, state->tenant, state->rollout->wave[index], SCOPE_ALL_RUNNERS);
    g_autoptr(RunnerView) view = runner_change(handle, follow, state, &cause);
    for (int64_t look_at = deadline_in(RECHECK_MS); !cause && is_swapping(handle, view->runner);) {
        gboolean was_occupied = release_is_occupied(view->runner);
        if (await_progress(handle, &view, &cause) && was_occupied && !release_is_occupied(view->runner))
            view_replace(&view, runner_change(handle, follow, state, &cause));
        if (!cause && deadline_passed(look_at)) {
            if (!rollout_state_check_unchanged(state, error))
                return FALSE;
            look_at = deadline_in(4L * RECHECK_MS);
        }
    }
    return !cause || error_is(cause, ERR_NOT_FOUND) || fail_with(error, cause);
}

static gboolean has_untried_code(const RolloutState *state, const Stored__Runner *runner)
{
    return runner->source_rollout == state->rollout->status->start_time_us && !runner->turn_score &&
           !*runner->rollout_problem;
}

/* Even with no pause, a canary that has work shows how its first input ends. One that is still busy with it
 * after `swap_timeout` does not fail at once, and is left to the later counts. */
static gboolean await_first_turn(void *arg, size_t index, GError **error)
{
    const RolloutState *state = arg;
    g_autoptr(GError) cause = NULL;
    g_autoptr(RunnerHandle) handle =
        runner_open(state->context, state->tenant, state->rollout->wave[index], SCOPE_ALL_RUNNERS);
    g_autoptr(RunnerView) view = runner_read(handle, &cause);
    int64_t deadline = view ? deadline_in((int64_t)view->runner->spec->swap_timeout_ms) : 0;
    while (view && !cause && !deadline_passed(deadline) && mailbox_pending(view->mailbox) &&
           has_untried_code(state, view->runner))
        if (runner_await_change(handle, &view, deadline_in(RECHECK_MS), &cause) &&
            !rollout_state_check_unchanged(state, error))
            return FALSE;
    return !cause || error_is(cause, ERR_NOT_FOUND) || fail_with(error, cause);
}

static gboolean pause_for(const RolloutState *state, uint64_t ms, GError **error)
{
    for (int64_t deadline = deadline_in((int64_t)ms); !deadline_passed(deadline);) {
        coro_park(MIN(deadline, deadline_in(RECHECK_MS)));
        if (!rollout_state_check_unchanged(state, error))
            return FALSE;
    }
    return TRUE;
}

static void count_forward(const RolloutState *state, const Stored__Runner *runner)
{
    Api__Rollout *status = state->rollout->status;
    gboolean has_tried = runner->tried_rollout == status->start_time_us;
    if (has_tried && *runner->rollout_problem) {
        status->failed++;
        failures_list(state, runner->name, runner->rollout_problem);
    } else if (runner->source_rollout == status->start_time_us) {
        status->swapped++;
    } else if (!has_tried && !runner->pinned) {
        status->deferred++;
    }
}

static void count_back(const RolloutState *state, const Stored__Runner *runner)
{
    Api__Rollout *status = state->rollout->status;
    if (runner->source_rollout == status->start_time_us) {
        status->deferred++;
    } else if (runner->failed_swap == runner->last_swap && g_str_equal(runner->spec->code, status->code)) {
        status->stuck++;
        failures_list(state, runner->name, runner->swap_problem);
    } else {
        status->restored++;
    }
}

static gboolean count_member(void *arg, size_t index, GError **error)
{
    const RolloutState *state = arg;
    g_autoptr(GError) cause = NULL;
    g_autoptr(RunnerHandle) handle =
        runner_open(state->context, state->tenant, state->rollout->wave[index], SCOPE_ALL_RUNNERS);
    g_autoptr(RunnerView) view = runner_read(handle, &cause);
    if (view)
        (state->rollout->status->state == ROLLOUT(ROLLING) ? count_forward : count_back)(state, view->runner);
    return view || error_is(cause, ERR_NOT_FOUND) || fail_with(error, cause);
}

gboolean wave_run(RolloutState *state, GError **error)
{
    Api__Rollout *status = state->rollout->status;
    size_t size = state->rollout->n_wave;
    gboolean is_forward = status->state == ROLLOUT(ROLLING),
             is_canary = status->swapped < status->pace->canary;
    if (!parallel_for(size, size, swap_member, state, error))
        return FALSE;
    failpoint("rollout-swapped");
    if (!pause_for(state, is_forward ? status->pace->pause_ms : 0, error) ||
        (is_forward && is_canary && !parallel_for(size, size, await_first_turn, state, error)) ||
        !parallel_for(size, PARALLEL_READS, count_member, state, error))
        return FALSE;
    state->rollout->n_wave = 0;
    status->remaining -= MIN(status->remaining, size);
    return !is_forward || failures_judge(state, is_canary, error);
}
