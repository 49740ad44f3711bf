/* What a node tells of a live instance's disk and idleness. Each call yields, and is ERR_ABORTED for any
 * other instance. */
#pragma once
#include "scheduler/mailbox/mailbox.h"

Cluster__Upload *report_upload(RunnerHandle *handle, const char *node,
                               const Cluster__OpenUploadRequest *request, Arena *arena, GError **error);
gboolean report_snapshot(RunnerHandle *handle, const char *node,
                         const Cluster__CommitSnapshotRequest *request, GError **error);
gboolean report_idle(RunnerHandle *handle, const char *node, const Cluster__IdleReport *report,
                     GError **error);
gboolean report_repair(RunnerHandle *handle, const char *node, const Cluster__RepairReport *report,
                       GError **error);
