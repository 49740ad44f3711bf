#include "scheduler/control/requests/rewind.h"

#include "scheduler/control/reconciler/node_client.h"
#include "scheduler/control/reconciler/reconcile.h"
#include "scheduler/control/reconciler/transition.h"
#include "scheduler/control/requests/await.h"
#include "scheduler/control/requests/snapshots.h"
#include "scheduler/core/spec.h"
#include "scheduler/state/cluster/fleet.h"
#include "scheduler/state/runners/receipts.h"
#include "scheduler/state/runners/snapshots.h"

#define LIST_TIMEOUT_MS 5000

typedef struct {
    const Api__RewindRunnerRequest *request;
    gboolean is_repeat;
    /* The epoch of the instance whose disk has just been stored, or zero. */
    uint64_t stored_epoch;
    /* The node's list of the processes that the rewind ends, or NULL. */
    const Cluster__Quiescence *settlement;
} Rewinding;

static Claim claim_of(const Api__RewindRunnerRequest *request, Arena *arena)
{
    return (Claim){ .what = "rewind",
                    .key = request->idempotency_key,
                    .data = binary_from_string(key_numbered(arena, "", request->snapshot)) };
}

/* NULL with no error if the same request has been carried out before. */
static const Stored__Snapshot *find_target(RunnerChange *change, Rewinding *rewinding, GError **error)
{
    Claim claim = claim_of(rewinding->request, change->arena);
    const Stored__Receipt *receipt = NULL;
    if (!lifecycle_check_not_ephemeral(&change->runner, "be rewound", error) ||
        !receipt_find(change, &claim, &receipt, error) || (rewinding->is_repeat = receipt != NULL))
        return NULL;
    change->runner.rewind_target = rewinding->request->snapshot;
    return snapshot_hold(change->context, &change->runner, rewinding->request->snapshot, change->txn,
                         change->arena, error);
}

static gboolean protect_target(RunnerChange *change, void *rewinding, GError **error)
{
    return find_target(change, rewinding, error) || !*error;
}

static gboolean go_back(RunnerChange *change, void *arg, GError **error)
{
    Rewinding *rewinding = arg;
    Stored__Runner *runner = &change->runner;
    const Stored__Snapshot *snapshot = find_target(change, rewinding, error);
    if (!snapshot)
        return !*error;
    if (lifecycle_is_live(runner) && runner->epoch != rewinding->stored_epoch)
        runner->abandoned_epoch = runner->epoch;
    if (!lifecycle_apply(runner, &(Trigger){ .kind = TRIGGER_REWIND }, error))
        return FALSE;
    uint64_t undo = snapshot_keep_for_undo(change);
    runner->rewind_target = 0;
    snapshot_return_to(change, snapshot);
    const Cluster__Quiescence *settlement = rewinding->settlement;
    json_t *ended =
        settlement ? transition_note_ended_processes(change, settlement->processes, settlement->n_processes)
                   : NULL;
    Claim claim = claim_of(rewinding->request, change->arena);
    return log_go_back(
               change, snapshot,
               json_pack("{ss sI so*}", "event", "rewound", "undo", (json_int_t)undo, "processes", ended),
               error) &&
           receipt_add(change, &claim, snapshot->id, 0, error);
}

/* An unreachable node cannot store the disk, so it sets the disk aside when it is back. */
static gboolean store_present(RunnerHandle *handle, const Stored__Runner *runner, Rewinding *rewinding,
                              Arena *arena, GError **error)
{
    if (rewinding->is_repeat || !lifecycle_is_live(runner) || !node_is_ready(handle, runner))
        return TRUE;
    if (!runner_store_disk(handle, error))
        return fail_in(error, "the rewind could not be undone, so it is refused: ");
    rewinding->stored_epoch = runner->epoch;
    Cluster__SettleRunnerRequest request = CLUSTER__SETTLE_RUNNER_REQUEST__INIT;
    request.instance = instance_of(runner, arena);
    request.only_input = request.only_look = TRUE;
    g_autoptr(GError) silence = NULL;
    rewinding->settlement = fleet_call(handle->context->fleet, runner->node, "SettleRunner", &request,
                                       LIST_TIMEOUT_MS, arena, &silence);
    return TRUE;
}

RunnerView *runner_rewind(RunnerHandle *handle, const Api__RewindRunnerRequest *request, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Rewinding rewinding = { .request = request };
    g_autoptr(RunnerView) view = spec_check_key(request->idempotency_key, error)
                                     ? runner_change(handle, protect_target, &rewinding, error)
                                     : NULL;
    if (!view || !store_present(handle, view->runner, &rewinding, arena, error) ||
        !view_replace(&view, runner_change(handle, go_back, &rewinding, error)))
        return NULL;
    if (view->runner->state == STATE_HIBERNATED)
        node_stop_runner(handle->context, view->runner, view->runner->last_node, FALSE);
    reconcile_if_due(handle, view);
    return !view->runner->wake_wanted || await_running(handle, &view, error) ? g_steal_pointer(&view) : NULL;
}
