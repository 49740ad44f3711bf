#include "scheduler/control/reconciler/reconcile.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "scheduler/control/reconciler/node_client.h"
#include "scheduler/control/reconciler/place.h"
#include "scheduler/control/reconciler/removals.h"
#include "scheduler/control/reconciler/start_settings.h"
#include "scheduler/control/reconciler/swap_dispatch.h"
#include "scheduler/control/reconciler/transition.h"
#include "scheduler/secrets/tokens.h"
#include "scheduler/state/cluster/fleet.h"
#include "scheduler/state/runners/snapshots.h"
#include "scheduler/state/tenants/access.h"
#include "scheduler/state/tenants/quota.h"

#define TIMEOUT_MS 10000
#define WANTED_NODE_TIMEOUT_MS 3000
#define ROOM_RECHECK_MS 50
/* A start that has failed on so many nodes is the runner's own fault. */
#define NODES_TRIED 3

typedef struct {
    RunnerHandle *handle;
    GPtrArray *failures;
    int64_t wanted_node_deadline, delay_ms;
    char room_maker[NAME_MAX_LENGTH + 1]; /* The node that has last agreed to make room. */
} Work;

static gboolean record(RunnerHandle *handle, const Stored__Runner *runner, Trigger trigger, GError **error)
{
    trigger.epoch = runner->epoch;
    trigger.hibernation = runner->hibernation;
    g_autoptr(RunnerView) view = transition_apply(handle, runner->id, &trigger, error);
    return view != NULL;
}

/* A retryable failure leaves the runner unplaced and returns an error, so that the reconciler pauses before
 * it tries again. Any other failure fails the runner. */
static gboolean record_failure(const Work *work, const Stored__Runner *runner, gboolean is_retryable,
                               const GError *failure, GError **error)
{
    if (!is_retryable || (*runner->wanted_node && deadline_passed(work->wanted_node_deadline))) {
        log_runner(warning, runner->name, "it has failed to start: %s", failure->message);
        return record(work->handle, runner,
                      (Trigger){ .kind = TRIGGER_START_FAILED, .problem = failure->message }, error);
    }
    return record(work->handle, runner,
                  (Trigger){ .kind = TRIGGER_UNPLACED,
                             .problem = failure->message,
                             .problem_reason = error_reason(failure) },
                  error) &&
           fail(error, ERR_UNAVAILABLE, "%s", failure->message);
}

typedef struct {
    const Work *work;
    const Stored__Runner *seen;
    Arena *arena;
    /* If no node fits: why, and the runner with the settings that it was to start with. */
    GError *failure;
    Stored__Runner *wanting;
} Placing;

static gboolean try_placing(RunnerChange *change, void *arg, GError **error)
{
    Placing *placing = arg;
    const Stored__Runner *runner = &change->runner;
    g_clear_error(&placing->failure);
    if (!g_str_equal(runner->id, placing->seen->id) || lifecycle_next(runner, FALSE, FALSE) != STEP_PLACE)
        return TRUE;
    if (!swap_follow_at_start(change, error))
        return FALSE;
    if (!access_check_pool(change->context->access, runner->tenant, runner->spec->pool, &placing->failure) ||
        !quota_check_waking(change, &placing->failure))
        error_recode(&placing->failure, ERR_DENIED); /* Making room on a node would not help. */
    else if (place_runner(change, (PlacementHints){ .failures = placing->work->failures }, &placing->failure))
        return rebase_at_start(change, error);
    placing->wanting = message_clone(placing->arena, runner);
    change->runner = *change->before->runner;
    return TRUE;
}

/* Asks the same node again. Otherwise one node after another would hibernate runners while the first is still
 * at it. */
static void make_room(Work *work, Stored__Runner *runner, Arena *arena)
{
    runner->next_node = *work->room_maker ? work->room_maker : runner->next_node;
    const char *node = place_make_room(work->handle->context, runner, arena);
    g_strlcpy(work->room_maker, node ? node : "", sizeof work->room_maker);
    if (node)
        work->delay_ms = MIN(work->delay_ms, ROOM_RECHECK_MS);
}

static gboolean place(Work *work, const Stored__Runner *runner, Arena *arena, GError **error)
{
    Placing placing = { .work = work, .seen = runner, .arena = arena };
    g_autoptr(RunnerView) view = runner_change(work->handle, try_placing, &placing, error);
    g_autoptr(GError) failure = placing.failure;
    if (!view || !error_is(failure, ERR_EXHAUSTED))
        *work->room_maker = '\0';
    if (!view || !failure)
        return view != NULL;
    if (error_is(failure, ERR_EXHAUSTED))
        make_room(work, placing.wanting, arena);
    return record_failure(work, view->runner, TRUE, failure, error);
}

/* Whether a start that has failed for an unknown reason can be tried on a node where it has not. */
static gboolean has_untried_node(const Work *work, const Stored__Runner *runner, Arena *arena)
{
    const char *node =
        place_suggest(work->handle->context, runner, (PlacementHints){ .failures = work->failures }, arena);
    return node && work->failures->len < NODES_TRIED &&
           !g_ptr_array_find_with_equal_func(work->failures, node, g_str_equal, NULL);
}

static gboolean start(Work *work, const Stored__Runner *runner, Arena *arena, GError **error)
{
    const SchedulerContext *context = work->handle->context;
    Cluster__StartRunnerRequest *request = start_request_of(context, runner, arena, error);
    if (!request)
        return FALSE;
    request->grant = token_grant(context, runner, arena);
    g_autoptr(GError) failure = NULL;
    if (fleet_call(context->fleet, runner->node, "StartRunner", request, TRANSFER_TIMEOUT_MS, arena,
                   &failure))
        return record(work->handle, runner, (Trigger){ .kind = TRIGGER_STARTED }, error);
    g_ptr_array_add(work->failures, g_strdup(runner->node));
    gboolean is_retryable = error_is_transient(failure) || error_is(failure, ERR_EXHAUSTED) ||
                            error_is(failure, ERR_ABORTED) ||
                            (!error_is(failure, ERR_DAMAGED) && !error_is(failure, ERR_INVALID) &&
                             has_untried_node(work, runner, arena));
    return record_failure(work, runner, is_retryable, failure, error);
}

typedef struct {
    const SchedulerContext *context;
    RunnerView *view;
} LateStop;

static void stop_in_background(void *arg)
{
    g_autofree LateStop *late_stop = arg;
    g_autoptr(RunnerView) view = late_stop->view;
    node_stop_runner(late_stop->context, view->runner, view->runner->node, FALSE);
}

static gboolean take_snapshot(RunnerHandle *handle, RunnerView *view, Arena *arena, GError **error)
{
    const Stored__Runner *runner = view->runner;
    const SchedulerContext *context = handle->context;
    Cluster__HibernateRunnerRequest request = CLUSTER__HIBERNATE_RUNNER_REQUEST__INIT;
    request.instance = instance_of(runner, arena);
    request.hibernation = runner->hibernation;
    request.only_if_idle = runner->only_if_idle;
    request.spares_input = runner->spares_input;
    g_autoptr(GError) failure = NULL;
    const Stored__Snapshot *snapshot = fleet_call(context->fleet, runner->node, "HibernateRunner", &request,
                                                  TRANSFER_TIMEOUT_MS, arena, &failure);
    if (error_is(failure, ERR_PRECONDITION))
        return record(handle, runner, (Trigger){ .kind = TRIGGER_UPLOAD_FAILED }, error);
    if (error_is(failure, ERR_ABORTED))
        return record(handle, runner, (Trigger){ .kind = TRIGGER_UPLOAD_FAILED, .problem = failure->message },
                      error);
    if (error_is(failure, ERR_NOT_FOUND))
        return record(handle, runner, (Trigger){ .kind = TRIGGER_LOST, .problem = failure->message }, error);
    if (failure)
        return fail_with(error, failure);
    if (!record(handle, runner, (Trigger){ .kind = TRIGGER_UPLOADED, .snapshot = snapshot }, error))
        return FALSE;
    log_archive_soon(handle);
    /* A start on another node need not wait for this. */
    coro_spawn(
        stop_in_background,
        g_memdup2(&(LateStop){ .context = context, .view = g_rc_box_acquire(view) }, sizeof(LateStop)));
    return TRUE;
}

static gboolean recover(RunnerHandle *handle, const Stored__Runner *runner, GError **error)
{
    NodeInfo node_info = fleet_node(handle->context->fleet, runner->node);
    if (!node_info.record->removed && !place_has_healthy_peer(handle->context, runner->spec))
        return fail(error, ERR_UNAVAILABLE, "its node, %s, is lost, and no other can take over",
                    runner->node);
    g_autoptr(RunnerView) view = transition_apply_node_loss(handle, runner, node_info.revision, error);
    if (view)
        log_runner(warning, runner->name, "its node, %s, is lost; it recovers from its last snapshot",
                   runner->node);
    return view != NULL;
}

/* The work may have been cancelled since it was seen. */
static gboolean wake_if_due(RunnerChange *change, void *unused, GError **error)
{
    return lifecycle_next(&change->runner, mailbox_pending(&change->mailbox) > 0, FALSE) != STEP_WAKE ||
           lifecycle_apply(&change->runner, &(Trigger){ .kind = TRIGGER_WAKE }, error);
}

static gboolean wake(RunnerHandle *handle, GError **error)
{
    g_autoptr(RunnerView) view = runner_change(handle, wake_if_due, NULL, error);
    return view != NULL;
}

typedef struct {
    const char *id;
    gboolean node_has_heard;
} Erasure;

static gboolean erase(RunnerChange *change, void *arg, GError **error)
{
    const Erasure *erasure = arg;
    if (!g_str_equal(change->runner.id, erasure->id))
        return TRUE;
    if (*change->runner.node && !erasure->node_has_heard)
        removal_add(change);
    snapshots_erase(change);
    mailbox_erase(change);
    change->remove = TRUE;
    return TRUE;
}

gboolean reconcile_destroy(RunnerHandle *handle, const Stored__Runner *runner, GError **error)
{
    Erasure erasure = {
        .id = runner->id,
        .node_has_heard =
            node_stop_runner(handle->context, runner, *runner->node ? runner->node : runner->last_node, TRUE),
    };
    g_autoptr(GError) cause = NULL;
    g_autoptr(RunnerView) view = runner_change(handle, erase, &erasure, &cause);
    return view || error_is(cause, ERR_NOT_FOUND) || fail_with(error, cause);
}

static Step next_step(const SchedulerContext *context, const RunnerView *view)
{
    NodeInfo node_info = fleet_node(context->fleet, view->runner->node);
    if (lifecycle_is_live(view->runner) && node_info.state == NODE_LOST && node_info.record->removed)
        return STEP_RECOVER;
    return lifecycle_next(view->runner, mailbox_pending(view->mailbox) > 0, node_info.state == NODE_LOST);
}

/* Sets *is_idle if there is nothing to do. */
static gboolean take_step(Work *work, gboolean *is_idle, GError **error)
{
    RunnerHandle *handle = work->handle;
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(RunnerView) view = runner_peek(handle, error);
    if (!view)
        return FALSE;
    switch (next_step(handle->context, view)) {
    case STEP_WAKE:
        return wake(handle, error);
    case STEP_PLACE:
        return place(work, view->runner, arena, error);
    case STEP_START:
        return start(work, view->runner, arena, error);
    case STEP_SWAP:
        return swap_dispatch(handle, view, error);
    case STEP_SNAPSHOT:
        return take_snapshot(handle, view, arena, error);
    case STEP_RECOVER:
        return recover(handle, view->runner, error);
    case STEP_DESTROY:
        return reconcile_destroy(handle, view->runner, error);
    default:
        *is_idle = TRUE;
        return TRUE;
    }
}

static void reconcile(void *arg)
{
    g_autoptr(RunnerHandle) handle = arg;
    g_autoptr(GPtrArray) failures = g_ptr_array_new_with_free_func(g_free);
    Work work = { .handle = handle,
                  .failures = failures,
                  .wanted_node_deadline = deadline_in(WANTED_NODE_TIMEOUT_MS),
                  .delay_ms = 2 };
    int64_t deadline = deadline_in(TIMEOUT_MS);
    for (;;) {
        g_autoptr(GError) error = NULL;
        handle->jobs->reconcile_again = FALSE;
        gboolean is_idle = FALSE;
        if (take_step(&work, &is_idle, &error) && !is_idle)
            continue;
        if (is_idle || error_is(error, ERR_NOT_FOUND)) {
            if (!handle->jobs->reconcile_again)
                break;
        } else if (deadline_passed(deadline) && !error_is(error, ERR_ABORTED) && !*work.room_maker) {
            log_runner(warning, handle->name, "reconcile: %s", error->message);
            break;
        } else {
            coro_back_off(&work.delay_ms, 1000);
        }
    }
    handle->jobs->reconciling = FALSE;
}

void reconcile_soon(RunnerHandle *handle)
{
    handle->jobs->reconcile_again = TRUE;
    if (!handle->jobs->reconciling) {
        handle->jobs->reconciling = TRUE;
        coro_spawn(reconcile, runner_open_for_background(handle));
    }
}

void reconcile_if_due(RunnerHandle *handle, const RunnerView *view)
{
    if (next_step(handle->context, view) != STEP_NONE)
        reconcile_soon(handle);
}
