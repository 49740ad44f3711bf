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
} Order;

static void place_order(void *arg)
{
    Order *order = arg;
    g_autoptr(Arena) arena = arena_new();
    fleet_call(order->handle->context->fleet, order->node, "SwapRunner", &order->request, TRANSFER_TIMEOUT_MS,
               arena, &order->error);
    order->has_ended = TRUE;
    cond_broadcast(order->handle->changed);
}

static gboolean still_stands(const Order *order, const Stored__Runner *runner)
{
    const Stored__Swap *ordered = order->request.plan->swap;
    return swap_is_under_way(runner, ordered->id) && runner->state == STATE_RUNNING &&
           runner->epoch == order->request.instance->epoch &&
           !(runner->swap->patience && message_differs(ordered->patience, runner->swap->patience));
}

/* An order that no longer stands is cancelled, so that nothing waits for its check. */
gboolean swap_dispatch(RunnerHandle *handle, const RunnerView *view, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Order order = { .handle = handle,
                    .node = view->runner->node,
                    .request = CLUSTER__SWAP_RUNNER_REQUEST__INIT };
    order.request.instance = instance_of(view->runner, arena);
    if (!(order.request.plan = swap_plan_of(handle->context, view, arena, error)))
        return FALSE;
    Coro *caller = coro_start(place_order, &order);
    g_autoptr(RunnerView) now = g_rc_box_acquire((RunnerView *)view);
    while (!order.has_ended && still_stands(&order, now->runner) &&
           runner_await_change(handle, &now, deadline_in(RECHECK_MS), error))
        ;
    coro_stop(caller);
    g_autoptr(GError) cause = order.error;
    if (*error || !still_stands(&order, now->runner))
        return !*error;
    /* The node may have told another scheduler. */
    return (!cause || fail_with(error, cause)) && view_replace(&now, runner_read(handle, error));
}
