#include "scheduler/rollout/canary.h"

#include "scheduler/control/requests/await.h"
#include "scheduler/control/requests/create.h"
#include "scheduler/control/requests/runners.h"
#include "scheduler/core/release.h"
#include "scheduler/rollout/failures.h"
#include "scheduler/state/encryption/own_keys.h"
#include "scheduler/state/tenants/access.h"
#include "scheduler/state/tenants/quota.h"

#define TTL_US (15 * G_TIME_SPAN_SECOND)
#define RECHECK_MS 250

typedef struct {
    RolloutState *state;
    RunnerHandle *handle;
    gboolean has_ended;
    Cond ended;
    GError *error; /* A failure of Torpor's own, after which the step is taken again. */
    /* Why the code has not passed, or NULL. */
    char *problem;
    gboolean blames_code;
} Canary;

static gboolean is_ours(const Canary *canary, const Stored__Runner *runner)
{
    return runner->throwaway_for == canary->state->rollout->status->start_time_us;
}

/* It has an owner of its own, so it starts as a user's runner would, and finds no user's secret or budget. It
 * may exceed the quota of runners, which hibernated ones fill too, but not that of awake runners. */
static gboolean fill_canary(RunnerChange *change, const Canary *canary, GError **error)
{
    Stored__Runner *runner = &change->runner;
    Api__CreateRunnerInstanceRequest request = API__CREATE_RUNNER_INSTANCE_REQUEST__INIT;
    request.template_ = (char *)canary->state->name;
    request.owner = runner->name;
    if (!runner_fill_from_template(change, &request, error) ||
        !access_check_pool(change->context->access, runner->tenant, runner->spec->pool, error) ||
        !own_key_issue(change, error) || !quota_check_waking(change, error))
        return FALSE;
    runner->expire_time_us = g_get_real_time() + TTL_US;
    release_make_canary(runner, canary->state->template->open, change->arena);
    return TRUE;
}

static RunnerView *find_or_create(Canary *canary, GError **error)
{
    g_autoptr(RunnerView) view = runner_read(canary->handle, error);
    if (error_is(*error, ERR_NOT_FOUND)) {
        g_clear_error(error);
        g_autoptr(NewRunner) draft = new_runner_begin(canary->handle);
        return fill_canary(&draft->change, canary, error) ? new_runner_commit(draft, error) : NULL;
    }
    if (view && !is_ours(canary, view->runner)) {
        error_set(error, ERR_EXISTS, "another runner has its name");
        return NULL;
    }
    return g_steal_pointer(&view);
}

static void fail_canary(Canary *canary, const char *problem, gboolean blames_code)
{
    canary->problem = arena_strdup(canary->state->arena, problem);
    canary->blames_code = blames_code;
}

static gboolean is_refusal(const GError *error)
{
    return error_is(error, ERR_EXHAUSTED) || error_is(error, ERR_DENIED) || error_is(error, ERR_EXISTS) ||
           error_is(error, ERR_PRECONDITION) || error_is(error, ERR_NOT_FOUND);
}

static gboolean try_code(Canary *canary, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(RunnerView) view = find_or_create(canary, &cause);
    if (!view) {
        if (!is_refusal(cause))
            return fail_with(error, cause);
        fail_canary(canary, cause->message, FALSE);
        return TRUE;
    }
    /* A runner is up only once the swap that it starts with has ended. */
    if (!await_running(canary->handle, &view, &cause)) {
        if (view->runner->state != STATE_FAILED && !lifecycle_is_unplaceable(view->runner))
            return fail_with(error, cause);
        fail_canary(canary, view->runner->problem, FALSE);
        return TRUE;
    }
    if (!view->runner->failed_swap)
        coro_sleep((int64_t)canary->state->rollout->status->pace->pause_ms);
    if (!coro_check(error) || !view_replace(&view, runner_read(canary->handle, error)))
        return FALSE;
    if (*view->runner->rollout_problem)
        fail_canary(canary, view->runner->rollout_problem, TRUE);
    else if (view->runner->failed_swap)
        fail_canary(canary, view->runner->swap_problem, FALSE);
    return TRUE;
}

static void run_trial(void *arg)
{
    Canary *canary = arg;
    try_code(canary, &canary->error);
    canary->has_ended = TRUE;
    cond_broadcast(&canary->ended);
}

static gboolean renew_ttl(RunnerChange *change, void *canary, GError **error)
{
    int64_t now_us = g_get_real_time();
    if (is_ours(canary, &change->runner) && change->runner.expire_time_us < now_us + TTL_US * 2 / 3)
        change->runner.expire_time_us = now_us + TTL_US;
    return TRUE;
}

/* Waits for the trial, and ends it early if the rollout is undone. */
static gboolean supervise(Canary *canary, GError **error)
{
    g_autoptr(Coro) trial = coro_start(run_trial, canary);
    while (!canary->has_ended) {
        cond_wait(&canary->ended, deadline_in(RECHECK_MS));
        g_autoptr(GError) tried_again = NULL;
        g_autoptr(RunnerView) view = runner_change(canary->handle, renew_ttl, canary, &tried_again);
        if (!rollout_state_check_unchanged(canary->state, error))
            return FALSE;
    }
    if (error_is(canary->error, ERR_NOT_FOUND))
        error_recode(&canary->error, ERR_ABORTED);
    return !canary->error || fail_with(error, canary->error);
}

static gboolean delete_runner(const Canary *canary, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(RunnerView) view = runner_read(canary->handle, &cause);
    if (!view)
        return error_is(cause, ERR_NOT_FOUND) || fail_with(error, cause);
    return !is_ours(canary, view->runner) || runner_delete(canary->handle, view->runner->id, error);
}

static void conclude(const Canary *canary)
{
    RolloutState *state = canary->state;
    if (!canary->problem) {
        rollout_state_promote(state);
    } else if (canary->blames_code) {
        state->rollout->status->failed++;
        failures_list(state, canary->handle->name, canary->problem);
        rollout_state_roll_back(state, "the canary has failed", TRUE);
    } else {
        rollout_state_roll_back(
            state,
            arena_printf(state->arena,
                         "no awake runner could be the canary, and a throwaway runner could not "
                         "try the code: %s",
                         canary->problem),
            FALSE);
    }
}

/* A tenant has one throwaway runner at a time, since its quota of runners does not limit them. */
static gboolean lock_tenant(GHashTable *busy_tenants, const RolloutState *state, GError **error)
{
    while (g_hash_table_contains(busy_tenants, state->tenant)) {
        coro_park(deadline_in(RECHECK_MS));
        if (!rollout_state_check_unchanged(state, error))
            return FALSE;
    }
    g_hash_table_add(busy_tenants, g_strdup(state->tenant));
    return TRUE;
}

gboolean canary_run(RolloutState *state, GError **error)
{
    static GHashTable *busy_tenants;
    busy_tenants = busy_tenants ? busy_tenants : g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    if (!lock_tenant(busy_tenants, state, error))
        return FALSE;
    const char *name = arena_printf(state->arena, "rollout-canary-%" PRIx64,
                                    (uint64_t)state->rollout->status->start_time_us);
    g_autoptr(RunnerHandle) handle = runner_open(state->context, state->tenant, name, SCOPE_ALL_RUNNERS);
    Canary canary = { .state = state, .handle = handle };
    gboolean has_result = supervise(&canary, error);
    g_clear_error(&canary.error);
    g_autoptr(GError) remains = NULL;
    gboolean is_deleted = delete_runner(&canary, &remains);
    g_hash_table_remove(busy_tenants, state->tenant);
    if (!has_result || !is_deleted)
        return has_result && fail_with(error, remains);
    conclude(&canary);
    return TRUE;
}
