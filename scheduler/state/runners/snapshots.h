/* A runner's snapshots in etcd: a record for each that is kept, and a copy of the newest in the runner's own
 * record. Dropping a snapshot marks the runner's family for the garbage collector. */
#pragma once
#include "scheduler/state/runners/handle.h"

/* Returns a shallow copy of the snapshot, at the log's present position. */
Stored__Snapshot *snapshot_at(const Stored__Snapshot *snapshot, const Stored__Mailbox *mailbox, Arena *arena);
/* The snapshot that the next start restores. Its id is zero if the disk has never been stored. */
const Stored__Snapshot *snapshot_newest(const Stored__Runner *runner);

gboolean snapshot_is_committed(const Stored__Runner *runner, const Stored__Snapshot *uploaded);
/* Adds the result of an upload, unless it was added before. ERR_ABORTED unless that upload is the open one.
 */
gboolean snapshot_commit(RunnerChange *change, const Stored__Snapshot *uploaded, GError **error);
/* Marks the open upload's objects for the garbage collector, once the upload can no longer be committed. */
void snapshot_abandon_upload(RunnerChange *change);
/* Makes a copy, with a new id, the newest. The oldest automatic snapshot may make room for it. */
void snapshot_add(RunnerChange *change, const Stored__Snapshot *snapshot);
/* Keeps the newest snapshot as a manual one, and returns it. It keeps its id unless it is manual already. */
const Stored__Snapshot *snapshot_keep(RunnerChange *change, GError **error);
/* Fails if the runner has no room for one more manual snapshot. */
gboolean snapshot_check_room(const Stored__Runner *runner, GError **error);
/* Before a rewind to the runner's `rewind_target`: keeps the newest as a manual one, and returns its id. The
 * oldest that a rewind has kept may make room for it. */
uint64_t snapshot_keep_for_undo(RunnerChange *change);
/* Makes one of the runner's snapshots the newest, and gives the runner that snapshot's image. */
void snapshot_return_to(RunnerChange *change, const Stored__Snapshot *snapshot);

/* Yields. Reads a snapshot, and makes the transaction commit only while that snapshot exists. */
const Stored__Snapshot *snapshot_hold(const SchedulerContext *context, const Stored__Runner *runner,
                                      uint64_t id, Txn *txn, Arena *arena, GError **error);
/* Yields. Adds the deletion of a snapshot to the change. */
gboolean snapshot_delete(RunnerChange *change, uint64_t id, GError **error);

/* Adds the deletion of all the runner's snapshots, when the runner is deleted. */
void snapshots_erase(RunnerChange *change);
/* For a moved runner's copy that becomes the real runner. It has the original's newest and manual snapshots,
 * and no others. */
void snapshots_take_over(RunnerChange *change, const Stored__Runner *original);
