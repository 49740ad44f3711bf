/* A tenant's audit events and usage, as one stream of batches in the order of etcd's revisions. The recent
 * ones are in etcd and the rest in the store. Everything here yields. */
#pragma once
#include "scheduler/state/context.h"

/* ERR_EXHAUSTED while too much is waiting for the store. */
gboolean audit_log_append(SchedulerContext *context, const Stored__AuditBatch *batch, GError **error);
/* The same for a node's batch, without what it says of runners that have not been there. */
gboolean audit_log_append_from(SchedulerContext *context, const char *node, Stored__AuditBatch *batch,
                               GError **error);

/* Waits a moment for what this scheduler and the nodes have not stored yet. */
void audit_log_gather(SchedulerContext *context);

typedef gboolean (*BatchFunc)(void *arg, const Stored__AuditBatch *batch, GError **error);
/* Calls `func` for each batch after *cursor, which it moves along. It may skip those outside the filter's
 * times. */
gboolean audit_log_read(SchedulerContext *context, const char *tenant, const Api__AuditFilter *filter,
                        int64_t *cursor, BatchFunc func, void *arg, GError **error);
gboolean filter_matches(const Api__AuditFilter *filter, int64_t time_us, const char *runner,
                        const char *runner_id, const char *owner);

/* Of Api__Usage in the arena, by time and then by name. */
GPtrArray *audit_log_sum_usage(SchedulerContext *context, const char *tenant,
                               const Api__GetUsageRequest *request, Arena *arena, GError **error);

/* For the sweeper, over all tenants: moves batches to the store, and deletes what is past the retention. */
gboolean audit_log_archive(SchedulerContext *context, GError **error);
gboolean audit_log_expire(SchedulerContext *context, GError **error);
/* For the sweeper too: ends the say of nodes on runners that had left them by *revision, once they have
 * reported all. It moves that revision to the present. */
gboolean audit_log_close_departed(SchedulerContext *context, int64_t *revision, GError **error);
