#include "scheduler/control/requests/runners.h"

#include "common/base/text.h"
#include "scheduler/control/reconciler/node_client.h"
#include "scheduler/control/reconciler/place.h"
#include "scheduler/control/reconciler/reconcile.h"
#include "scheduler/control/reconciler/transition.h"
#include "scheduler/control/requests/await.h"
#include "scheduler/control/requests/deadline.h"
#include "scheduler/state/cluster/fleet.h"
#include "scheduler/state/tenants/space.h"

#define EXPIRED_AT_ONCE 256
#define THAW_TIMEOUT_MS 10000

static gboolean check_node(const RunnerHandle *handle, const Stored__Runner *runner, const char *node,
                           GError **error)
{
    return !*node || g_str_equal(runner->node, node) ||
           fail(error, ERR_PRECONDITION, "runner \"%s\" is running on %s; hibernate it first", handle->name,
                runner->node);
}

static gboolean check_fit(const RunnerHandle *handle, const Stored__Runner *runner, const char *node,
                          GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Stored__Runner trial = *runner;
    trial.wanted_node = (char *)node;
    return name_check("node", node, error) &&
           place_choose(handle->context, &trial, (PlacementHints){ 0 }, arena, error);
}

RunnerView *runner_wake(RunnerHandle *handle, const char *node, GError **error)
{
    g_autoptr(RunnerView) view = runner_read(handle, error);
    if (!view ||
        (*node && !g_str_equal(view->runner->node, node) && !check_fit(handle, view->runner, node, error)))
        return NULL;
    if (!is_up(handle, view->runner) &&
        !(apply_trigger(handle, &view, (Trigger){ .kind = TRIGGER_WAKE, .node = *node ? node : NULL },
                        error) &&
          await_running(handle, &view, error)))
        return NULL;
    return check_node(handle, view->runner, node, error) ? g_steal_pointer(&view) : NULL;
}

RunnerView *runner_thaw(RunnerHandle *handle, const char *node, GError **error)
{
    for (int64_t delay_ms = 5;; coro_back_off(&delay_ms, 250)) {
        g_autoptr(Arena) arena = arena_new();
        g_autoptr(RunnerView) view = coro_check(error) ? runner_wake(handle, node, error) : NULL;
        if (!view || !view->runner->frozen)
            return g_steal_pointer(&view);
        if (fleet_call(handle->context->fleet, view->runner->node, "ThawRunner",
                       instance_of(view->runner, arena), THAW_TIMEOUT_MS, arena, error))
            return runner_read(handle, error);
        if (!error_is(*error, ERR_ABORTED))
            return NULL;
        g_clear_error(error); /* It has begun to hibernate. */
    }
}

/* *is_done stays FALSE if the node has called the attempt off because the runner was busy. */
static gboolean hibernate_once(RunnerHandle *handle, RunnerView **view,
                               const Stored__TurnDeadline *deadline_terms, gboolean *is_done, GError **error)
{
    if (!check_reachable(handle, (*view)->runner, error) ||
        !await_input_end(handle, view, deadline_terms, error) ||
        !apply_trigger(
            handle, view,
            (Trigger){ .kind = TRIGGER_HIBERNATE, .spares_input = !deadline_terms_force_now(deadline_terms) },
            error))
        return FALSE;
    *is_done = (*view)->runner->state == STATE_HIBERNATED;
    if (*is_done)
        return TRUE;
    g_autoptr(RunnerView) begun = g_rc_box_acquire(*view);
    while ((*view)->runner->state == STATE_HIBERNATING &&
           (*view)->runner->hibernation == begun->runner->hibernation)
        if (!check_reachable(handle, (*view)->runner, error) || !await_progress(handle, view, error))
            return FALSE;

    const Stored__Runner *runner = (*view)->runner;
    gboolean has_left = runner->epoch != begun->runner->epoch || !*runner->node;
    if (runner->stored_hibernation >= begun->runner->hibernation) {
        /* The reconciler stops the instance too, but the processes must be gone when this call returns. */
        node_stop_runner(handle->context, begun->runner, begun->runner->node, FALSE);
        *is_done = TRUE;
        return TRUE;
    }
    return (!has_left && !*runner->problem) ||
           fail(error, ERR_ABORTED, "runner \"%s\" did not hibernate: %s", handle->name,
                *runner->problem ? runner->problem : "another call changed it meanwhile");
}

RunnerView *runner_hibernate(RunnerHandle *handle, const Stored__TurnDeadline *deadline_terms, GError **error)
{
    g_autoptr(RunnerView) view = runner_read(handle, error);
    while (view && view->runner->state == STATE_STARTING && !lifecycle_is_unplaceable(view->runner))
        if (!await_progress(handle, &view, error))
            return NULL;
    for (gboolean is_done = FALSE; view && !is_done;)
        if (!hibernate_once(handle, &view, deadline_terms, &is_done, error))
            return NULL;
    return g_steal_pointer(&view);
}

gboolean runner_delete(RunnerHandle *handle, const char *id, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(RunnerView) found = runner_read(handle, &cause);
    if (found && (!*id || g_str_equal(id, found->runner->id)) &&
        !space_prepare_deletion(handle->context, found->runner, error))
        return FALSE;
    g_autoptr(RunnerView) view = found ? transition_apply(handle, *id ? id : found->runner->id,
                                                          &(Trigger){ .kind = TRIGGER_DELETE }, &cause)
                                       : NULL;
    if (!view)
        return (error_is(cause, ERR_NOT_FOUND) && (*id || found)) || fail_with(error, cause);
    /* This is not left to the reconciler, which may be waiting for a node. */
    return reconcile_destroy(handle, view->runner, error);
}

static gboolean end_if_expired(RunnerChange *change, void *unused, GError **error)
{
    int64_t time_us = change->runner.expire_time_us;
    return !time_us || time_us > g_get_real_time() ||
           lifecycle_apply(&change->runner, &(Trigger){ .kind = TRIGGER_DELETE }, error);
}

gboolean runners_expire(SchedulerContext *context, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    EtcdRange range = { .from = KEYS_EXPIRY,
                        .to = key_numbered(arena, KEYS_EXPIRY, g_get_real_time()),
                        .limit = EXPIRED_AT_ONCE };
    EtcdPage page;
    if (!etcd_read(context->etcd, &range, 1, arena, &page, error))
        return FALSE;
    for (size_t i = 0; i < page.count; i++) {
        const Stored__IndexEntry *pointer =
            etcd_decode(&page.pairs[i], &stored__index_entry__descriptor, arena, error);
        if (!pointer)
            return FALSE;
        g_autoptr(GError) cause = NULL;
        g_autoptr(RunnerHandle) handle =
            runner_open(context, pointer->tenant, pointer->name, SCOPE_ALL_RUNNERS);
        g_autoptr(RunnerView) view = runner_change(handle, end_if_expired, NULL, &cause);
        if (error_is_transient(cause))
            return fail_with(error, cause);
        reconcile_soon(handle);
    }
    return TRUE;
}
