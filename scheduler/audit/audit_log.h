/* A tenant's audit events and usage, as one stream of batches in the order of etcd's revisions. The recent
 * ones are in etcd and the rest in the store. Everything here yields. */
#pragma once
#include "scheduler/state/context.h"

/* Appends a batch. ERR_EXHAUSTED while too many batches are waiting to be archived. */
gboolean audit_log_append(SchedulerContext *context, const Stored__AuditBatch *batch, GError **error);
/* Appends a node's batch, leaving out the events and usage of runners that have not been on that node. */
gboolean audit_log_append_from(SchedulerContext *context, const char *node, Stored__AuditBatch *batch,
                               GError **error);

/* Waits a moment for what this scheduler and the nodes have not stored yet. */
void audit_log_gather(SchedulerContext *context);

typedef gboolean (*BatchFunc)(void *arg, const Stored__AuditBatch *batch, GError **error);
/* Calls `func` for each batch after *cursor, which it moves along. It may skip those outside the filter's
 * times. */
gboolean audit_log_read(SchedulerContext *context, const char *tenant, const Api__AuditFilter *filter,
                        int64_t *cursor, BatchFunc func, void *arg, GError **error);
/* Whether an event or a usage record with these fields passes the filter. */
gboolean filter_matches(const Api__AuditFilter *filter, int64_t time_us, const char *runner,
                        const char *runner_id, const char *owner);

/* Sums the usage that the request selects. Returns Api__Usage in the arena, sorted by time and then by name.
 */
GPtrArray *audit_log_sum_usage(SchedulerContext *context, const char *tenant,
                               const Api__GetUsageRequest *request, Arena *arena, GError **error);

/* For the sweeper: moves every tenant's batches from etcd to the store. */
gboolean audit_log_archive(SchedulerContext *context, GError **error);
/* For the sweeper: deletes every tenant's segments that are past the retention. */
gboolean audit_log_expire(SchedulerContext *context, GError **error);
/* For the sweeper: stops accepting a node's events about the runners that had left it by *revision, once the
 * node has sent all that it holds. Sets *revision to the present. */
gboolean audit_log_close_departed(SchedulerContext *context, int64_t *revision, GError **error);
