/* What a node reports of a live instance's disk and idleness. Each call yields, and is ERR_ABORTED for any
 * other instance. */
#pragma once
#include "scheduler/mailbox/mailbox.h"

/* Opens the upload of a snapshot, and returns where and under which key the node is to store it. */
Cluster__Upload *report_upload(RunnerHandle *handle, const char *node,
                               const Cluster__OpenUploadRequest *request, Arena *arena, GError **error);
/* Records a snapshot that the node has uploaded. */
gboolean report_snapshot(RunnerHandle *handle, const char *node,
                         const Cluster__CommitSnapshotRequest *request, GError **error);
/* Records whether the runner is frozen, and begins its hibernation if the node asks for that and it has no
 * work. */
gboolean report_idle(RunnerHandle *handle, const char *node, const Cluster__IdleReport *report,
                     GError **error);
/* Notes in the runner's log that the node has repaired its disk. */
gboolean report_repair(RunnerHandle *handle, const char *node, const Cluster__RepairReport *report,
                       GError **error);
