#include "scheduler/rollout/throwaway.h"

#include "scheduler/control/await.h"
#include "scheduler/control/runners.h"
#include "scheduler/core/release.h"
#include "scheduler/rollout/failures.h"
#include "scheduler/state/access.h"
#include "scheduler/state/own_keys.h"
#include "scheduler/state/quota.h"

#define TTL_US (15 * G_TIME_SPAN_SECOND)
#define RECHECK_MS 250

typedef struct {
    Ledger *ledger;
    Entry *entry;
    gboolean has_ended;
    Cond ended;
    GError *error; /* Of Torpor's own, after which the step is taken again. */
    /* Why the code has not passed, or NULL. */
    char *problem;
    gboolean blames_code;
} Rehearsal;

static gboolean is_ours(const Rehearsal *rehearsal, const Stored__Runner *runner)
{
    return runner->throwaway_for == rehearsal->ledger->rollout->status->start_time_us;
}

/* It has an owner of its own, so it starts as a user's runner would, and finds no user's secret or budget. It
 * may exceed the quota of runners, which hibernated ones fill too, but not that of awake runners. */
static gboolean draft(Change *change, void *arg, GError **error)
{
    const Rehearsal *rehearsal = arg;
    Stored__Runner *runner = &change->runner;
    Api__CreateRunnerInstanceRequest request = API__CREATE_RUNNER_INSTANCE_REQUEST__INIT;
    request.template_ = (char *)rehearsal->ledger->name;
    request.owner = runner->name;
    if (!runner_draft_from_template(change, &request, error) ||
        !access_check_pool(change->region->access, runner->tenant, runner->spec->pool, error) ||
        !own_key_issue(change, error) || !quota_check_waking(change, error))
        return FALSE;
    runner->expire_time_us = g_get_real_time() + TTL_US;
    release_rehearse(runner, rehearsal->ledger->template->open, change->arena);
    return TRUE;
}

static View *find_or_create(Rehearsal *rehearsal, GError **error)
{
    g_autoptr(View) view = entry_read(rehearsal->entry, error);
    if (error_is(*error, ERR_NOT_FOUND)) {
        g_clear_error(error);
        return entry_create(rehearsal->entry, draft, rehearsal, error);
    }
    if (view && !is_ours(rehearsal, view->runner)) {
        error_set(error, ERR_EXISTS, "another runner has its name");
        return NULL;
    }
    return g_steal_pointer(&view);
}

static void fail_rehearsal(Rehearsal *rehearsal, const char *problem, gboolean blames_code)
{
    rehearsal->problem = arena_strdup(rehearsal->ledger->arena, problem);
    rehearsal->blames_code = blames_code;
}

static gboolean is_refusal(const GError *error)
{
    return error_is(error, ERR_EXHAUSTED) || error_is(error, ERR_DENIED) || error_is(error, ERR_EXISTS) ||
           error_is(error, ERR_PRECONDITION) || error_is(error, ERR_NOT_FOUND);
}

static gboolean try_code(Rehearsal *rehearsal, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(View) view = find_or_create(rehearsal, &cause);
    if (!view) {
        if (!is_refusal(cause))
            return fail_with(error, cause);
        fail_rehearsal(rehearsal, cause->message, FALSE);
        return TRUE;
    }
    /* A runner is up only once the swap that it starts with has ended. */
    if (!await_running(rehearsal->entry, &view, &cause)) {
        if (view->runner->state != STATE_FAILED && !lifecycle_is_unplaceable(view->runner))
            return fail_with(error, cause);
        fail_rehearsal(rehearsal, view->runner->problem, FALSE);
        return TRUE;
    }
    if (!view->runner->failed_swap)
        coro_sleep((int64_t)rehearsal->ledger->rollout->status->pace->pause_ms);
    if (!coro_check(error) || !view_replace(&view, entry_read(rehearsal->entry, error)))
        return FALSE;
    if (*view->runner->rollout_problem)
        fail_rehearsal(rehearsal, view->runner->rollout_problem, TRUE);
    else if (view->runner->failed_swap)
        fail_rehearsal(rehearsal, view->runner->swap_problem, FALSE);
    return TRUE;
}

static void run_trial(void *arg)
{
    Rehearsal *rehearsal = arg;
    try_code(rehearsal, &rehearsal->error);
    rehearsal->has_ended = TRUE;
    cond_broadcast(&rehearsal->ended);
}

static gboolean renew_ttl(Change *change, void *rehearsal, GError **error)
{
    int64_t now_us = g_get_real_time();
    if (is_ours(rehearsal, &change->runner) && change->runner.expire_time_us < now_us + TTL_US * 2 / 3)
        change->runner.expire_time_us = now_us + TTL_US;
    return TRUE;
}

/* Waits for the trial, and ends it early if the rollout is undone. */
static gboolean supervise(Rehearsal *rehearsal, GError **error)
{
    g_autoptr(Coro) trial = coro_start(run_trial, rehearsal);
    while (!rehearsal->has_ended) {
        cond_wait(&rehearsal->ended, deadline_in(RECHECK_MS));
        g_autoptr(GError) tried_again = NULL;
        g_autoptr(View) view = entry_change(rehearsal->entry, renew_ttl, rehearsal, &tried_again);
        if (!ledger_check_unchanged(rehearsal->ledger, error))
            return FALSE;
    }
    if (error_is(rehearsal->error, ERR_NOT_FOUND))
        error_recode(&rehearsal->error, ERR_ABORTED);
    return !rehearsal->error || fail_with(error, rehearsal->error);
}

static gboolean delete_runner(const Rehearsal *rehearsal, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(View) view = entry_read(rehearsal->entry, &cause);
    if (!view)
        return error_is(cause, ERR_NOT_FOUND) || fail_with(error, cause);
    return !is_ours(rehearsal, view->runner) || runner_delete(rehearsal->entry, view->runner->id, error);
}

static void conclude(const Rehearsal *rehearsal)
{
    Ledger *ledger = rehearsal->ledger;
    if (!rehearsal->problem) {
        ledger_settle(ledger);
    } else if (rehearsal->blames_code) {
        ledger->rollout->status->failed++;
        failures_list(ledger, rehearsal->entry->name, rehearsal->problem);
        ledger_turn_back(ledger, "the canary has failed", TRUE);
    } else {
        ledger_turn_back(ledger,
                         arena_printf(ledger->arena,
                                      "no awake runner could be the canary, and a throwaway runner could not "
                                      "try the code: %s",
                                      rehearsal->problem),
                         FALSE);
    }
}

/* A tenant has one throwaway runner at a time, since its quota of runners does not limit them. */
static gboolean take_turn(GHashTable *busy_tenants, const Ledger *ledger, GError **error)
{
    while (g_hash_table_contains(busy_tenants, ledger->tenant)) {
        coro_park(deadline_in(RECHECK_MS));
        if (!ledger_check_unchanged(ledger, error))
            return FALSE;
    }
    g_hash_table_add(busy_tenants, g_strdup(ledger->tenant));
    return TRUE;
}

gboolean throwaway_run(Ledger *ledger, GError **error)
{
    static GHashTable *busy_tenants;
    busy_tenants = busy_tenants ? busy_tenants : g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    if (!take_turn(busy_tenants, ledger, error))
        return FALSE;
    const char *name = arena_printf(ledger->arena, "rollout-canary-%" PRIx64,
                                    (uint64_t)ledger->rollout->status->start_time_us);
    g_autoptr(Entry) entry = entry_open(ledger->region, ledger->tenant, name);
    Rehearsal rehearsal = { .ledger = ledger, .entry = entry };
    gboolean has_verdict = supervise(&rehearsal, error);
    g_clear_error(&rehearsal.error);
    g_autoptr(GError) remains = NULL;
    gboolean is_deleted = delete_runner(&rehearsal, &remains);
    g_hash_table_remove(busy_tenants, ledger->tenant);
    if (!has_verdict || !is_deleted)
        return has_verdict && fail_with(error, remains);
    conclude(&rehearsal);
    return TRUE;
}
