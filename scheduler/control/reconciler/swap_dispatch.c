#include "scheduler/control/reconciler/swap_dispatch.h"

#include "scheduler/control/reconciler/node_client.h"
#include "scheduler/core/release.h"
#include "scheduler/state/cluster/fleet.h"

#define RECHECK_MS 1000

gboolean swap_is_under_way(const Stored__Runner *runner, uint64_t swap)
{
    return runner->swap && runner->swap->id == swap;
}

Cluster__SwapPlan *swap_plan_of(const SchedulerContext *context, const RunnerView *view, Arena *arena,
                                GError **error)
{
    const Stored__Runner *runner = message_clone(arena, view->runner);
    Cluster__SwapPlan *plan = message_new(arena, &cluster__swap_plan__descriptor);
    plan->current = message_new(arena, &stored__release__descriptor);
    plan->current->spec = runner->spec;
    plan->current->bundle = runner->bundle;
    plan->swap = runner->swap;
    if (plan->swap)
        plan->swap->release->spec = release_spec(runner, plan->swap->release, arena);
    plan->last_swap = runner->last_swap;
    plan->session = view->mailbox->session;
    plan->key = data_key_of(context, runner, arena, error);
    return plan->key ? plan : NULL;
}

typedef struct {
    RunnerHandle *handle;
    const char *node;
    Cluster__SwapRunnerRequest request;
    gboolean has_ended;
    GError *error;
} SwapCall;

static void call_node(void *arg)
{
    SwapCall *swap_call = arg;
    g_autoptr(Arena) arena = arena_new();
    fleet_call(swap_call->handle->context->fleet, swap_call->node, "SwapRunner", &swap_call->request,
               TRANSFER_TIMEOUT_MS, arena, &swap_call->error);
    swap_call->has_ended = TRUE;
    cond_broadcast(swap_call->handle->changed);
}

static gboolean is_still_wanted(const SwapCall *swap_call, const Stored__Runner *runner)
{
    const Stored__Swap *ordered = swap_call->request.plan->swap;
    return swap_is_under_way(runner, ordered->id) && runner->state == STATE_RUNNING &&
           runner->epoch == swap_call->request.instance->epoch &&
           !(runner->swap->patience && message_differs(ordered->patience, runner->swap->patience));
}

/* A call for a swap that has been replaced is cancelled, so that nothing waits for the node to check that
 * code. */
gboolean swap_dispatch(RunnerHandle *handle, const RunnerView *view, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    SwapCall swap_call = { .handle = handle,
                           .node = view->runner->node,
                           .request = CLUSTER__SWAP_RUNNER_REQUEST__INIT };
    swap_call.request.instance = instance_of(view->runner, arena);
    if (!(swap_call.request.plan = swap_plan_of(handle->context, view, arena, error)))
        return FALSE;
    Coro *caller = coro_start(call_node, &swap_call);
    g_autoptr(RunnerView) now = g_rc_box_acquire((RunnerView *)view);
    while (!swap_call.has_ended && is_still_wanted(&swap_call, now->runner) &&
           runner_await_change(handle, &now, deadline_in(RECHECK_MS), error))
        ;
    coro_stop(caller);
    g_autoptr(GError) cause = swap_call.error;
    if (*error || !is_still_wanted(&swap_call, now->runner))
        return !*error;
    /* The node may have reported the swap's end to another scheduler, so the runner is read again. */
    return (!cause || fail_with(error, cause)) && view_replace(&now, runner_read(handle, error));
}
