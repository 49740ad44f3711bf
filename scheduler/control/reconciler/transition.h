/* Writes a change of a runner's state to etcd, with the snapshot and the log events that go with it. */
#pragma once
#include "scheduler/mailbox/mailbox.h"

/* Yields. Applies a trigger to the runner with this id. */
RunnerView *transition_apply(RunnerHandle *handle, const char *id, const Trigger *trigger, GError **error);
/* Yields. Records that the runner has gone with its node. ERR_ABORTED unless the node's record is still at
 * `node_revision`, at which it says that the node is lost. */
RunnerView *transition_apply_node_loss(RunnerHandle *handle, const Stored__Runner *runner,
                                       int64_t node_revision, GError **error);
/* Notes in the record which processes a node has ended. Returns them for a system event, or NULL if there are
 * none. */
json_t *transition_note_ended_processes(RunnerChange *change, char *const *processes, size_t count);
