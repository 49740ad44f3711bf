/* What a node tells of a live instance's disk and idleness. Each call yields, and is ERR_ABORTED for any
 * other instance. */
#pragma once
#include "scheduler/mailbox/mailbox.h"

Cluster__Upload *report_upload(Entry *entry, const char *node, const Cluster__OpenUploadRequest *request,
                               Arena *arena, GError **error);
gboolean report_snapshot(Entry *entry, const char *node, const Cluster__CommitSnapshotRequest *request,
                         GError **error);
gboolean report_idle(Entry *entry, const char *node, const Cluster__IdleReport *report, GError **error);
gboolean report_repair(Entry *entry, const char *node, const Cluster__RepairReport *report, GError **error);
