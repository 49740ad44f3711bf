/* What clients ask of a runner's snapshots. All calls yield. */
#pragma once
#include "scheduler/state/runners/handle.h"

/* Has a live runner's node store the disk, so that the newest snapshot is at least as new as this call. The
 * newest snapshot of any other runner is that already. */
gboolean runner_store_disk(RunnerHandle *handle, GError **error);
/* Stores the disk and keeps it as a manual snapshot. *snapshot is set to a copy in the arena. */
RunnerView *runner_save_snapshot(RunnerHandle *handle, const char *idempotency_key,
                                 const Stored__Snapshot **snapshot, Arena *arena, GError **error);
/* Deletes the snapshot with this id. */
RunnerView *runner_delete_snapshot(RunnerHandle *handle, uint64_t id, GError **error);
