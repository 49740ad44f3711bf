#include "scheduler/control/requests/snapshots.h"

#include "scheduler/control/reconciler/node_client.h"
#include "scheduler/control/requests/await.h"
#include "scheduler/core/spec.h"
#include "scheduler/state/cluster/fleet.h"
#include "scheduler/state/runners/receipts.h"
#include "scheduler/state/runners/snapshots.h"

#define TIMEOUT_MS 10000

gboolean runner_store_disk(RunnerHandle *handle, GError **error)
{
    g_autoptr(RunnerView) view = runner_read(handle, error);
    if (view && !lifecycle_check_not_ephemeral(view->runner, "have a snapshot", error))
        return FALSE;
    for (int64_t deadline = FOREVER; view && lifecycle_is_live(view->runner);) {
        const Stored__Runner *runner = view->runner;
        g_autoptr(Arena) arena = arena_new();
        if (!check_reachable(handle, runner, error))
            return FALSE;
        if (runner->state == STATE_RUNNING) {
            if (fleet_call(handle->context->fleet, runner->node, "TakeSnapshot", instance_of(runner, arena),
                           TRANSFER_TIMEOUT_MS, arena, error))
                return TRUE;
            deadline = MIN(deadline, deadline_in(TIMEOUT_MS));
            if (!error_is(*error, ERR_ABORTED) || deadline_passed(deadline))
                return fail_in(error, "take a snapshot of \"%s\": ", handle->name);
            g_clear_error(error);
        }
        if (!await_progress(handle, &view, error))
            return FALSE;
    }
    return view != NULL;
}

typedef struct {
    Claim claim;
    Arena *arena;
    const Stored__Snapshot *result;
} Saving;

static gboolean keep_snapshot(RunnerChange *change, void *arg, GError **error)
{
    Saving *saving = arg;
    const Stored__Receipt *receipt = NULL;
    if (!check_not_deleting(&change->runner, error) || !receipt_find(change, &saving->claim, &receipt, error))
        return FALSE;
    const Stored__Snapshot *snapshot = receipt
                                           ? snapshot_hold(change->context, &change->runner, receipt->number,
                                                           change->txn, change->arena, error)
                                           : snapshot_keep(change, error);
    saving->result = snapshot ? message_clone(saving->arena, snapshot) : NULL;
    return snapshot && (receipt || receipt_add(change, &saving->claim, snapshot->id, 0, error));
}

RunnerView *runner_save_snapshot(RunnerHandle *handle, const char *idempotency_key,
                                 const Stored__Snapshot **snapshot, Arena *arena, GError **error)
{
    Saving saving = { .claim = { .what = "snapshot", .key = idempotency_key, .data = binary_from_string("") },
                      .arena = arena };
    RunnerView *view = spec_check_key(idempotency_key, error) && runner_store_disk(handle, error)
                           ? runner_change(handle, keep_snapshot, &saving, error)
                           : NULL;
    *snapshot = saving.result;
    return view;
}

static gboolean drop(RunnerChange *change, void *id, GError **error)
{
    return snapshot_delete(change, *(uint64_t *)id, error);
}

RunnerView *runner_delete_snapshot(RunnerHandle *handle, uint64_t id, GError **error)
{
    return runner_change(handle, drop, &id, error);
}
