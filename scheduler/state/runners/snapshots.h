/* A runner's snapshots in etcd: a record for each that is kept, and a copy of the newest in the runner's own.
 * Whatever drops one leaves litter, which has the collector look at the family. */
#pragma once
#include "scheduler/state/runners/handle.h"

/* A shallow copy, at the log's present position. */
Stored__Snapshot *snapshot_at(const Stored__Snapshot *snapshot, const Stored__Mailbox *mailbox, Arena *arena);
/* The one that the next start restores. Its id is zero if the disk has never been stored. */
const Stored__Snapshot *snapshot_newest(const Stored__Runner *runner);

gboolean snapshot_is_committed(const Stored__Runner *runner, const Stored__Snapshot *uploaded);
/* Adds the result of an upload, unless it has been. ERR_ABORTED unless that is the open one. */
gboolean snapshot_commit(RunnerChange *change, const Stored__Snapshot *uploaded, GError **error);
/* For when the open upload, which may have objects, can no longer be committed. */
void snapshot_abandon_upload(RunnerChange *change);
/* Makes a copy, with a new id, the newest. The oldest automatic snapshot may make room for it. */
void snapshot_add(RunnerChange *change, const Stored__Snapshot *snapshot);
/* Keeps the newest as a manual one, under its id if it is not one yet, and returns it. */
const Stored__Snapshot *snapshot_keep(RunnerChange *change, GError **error);
/* Fails if that would. */
gboolean snapshot_check_room(const Stored__Runner *runner, GError **error);
/* Before a rewind to the runner's `rewind_target`: keeps the newest as a manual one, and returns its id. The
 * oldest that a rewind has kept may make room for it. */
uint64_t snapshot_keep_for_undo(RunnerChange *change);
/* Makes one that it has the newest, and gives the runner the image of that. */
void snapshot_return_to(RunnerChange *change, const Stored__Snapshot *snapshot);

/* Both yield. With the first, the transaction lands only while the snapshot exists. */
const Stored__Snapshot *snapshot_hold(const SchedulerContext *context, const Stored__Runner *runner,
                                      uint64_t id, Txn *txn, Arena *arena, GError **error);
gboolean snapshot_delete(RunnerChange *change, uint64_t id, GError **error);

/* For the deletion of the runner. */
void snapshots_erase(RunnerChange *change);
/* For a copy that becomes the owner. It has the newest and the manual ones of the original, and no other. */
void snapshots_take_over(RunnerChange *change, const Stored__Runner *original);
