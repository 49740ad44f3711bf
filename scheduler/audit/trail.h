/* A tenant's audit events and usage, as one stream of batches in the order of etcd's revisions. The recent
 * ones are in etcd and the rest in the store. Everything here yields. */
#pragma once
#include "scheduler/state/region.h"

/* ERR_EXHAUSTED while too much is waiting for the store. */
gboolean trail_append(Region *region, const Stored__AuditBatch *batch, GError **error);
/* The same for a node's batch, without what it says of runners that have not been there. */
gboolean trail_append_from(Region *region, const char *node, Stored__AuditBatch *batch, GError **error);

/* Waits a moment for what this scheduler and the nodes have not stored yet. */
void trail_gather(Region *region);

typedef gboolean (*BatchFunc)(void *context, const Stored__AuditBatch *batch, GError **error);
/* Calls `func` for each batch after *cursor, which it moves along. It may skip those outside the filter's
 * times. */
gboolean trail_read(Region *region, const char *tenant, const Api__AuditFilter *filter, int64_t *cursor,
                    BatchFunc func, void *context, GError **error);
gboolean filter_matches(const Api__AuditFilter *filter, int64_t time_us, const char *runner,
                        const char *runner_id, const char *owner);

/* Of Api__Usage in the arena, by time and then by name. */
GPtrArray *trail_sum_usage(Region *region, const char *tenant, const Api__GetUsageRequest *request,
                           Arena *arena, GError **error);

/* For the sweeper, over all tenants: moves batches to the store, and deletes what is past the retention. */
gboolean trail_seal(Region *region, GError **error);
gboolean trail_expire(Region *region, GError **error);
/* For the sweeper too: ends the say of nodes on runners that had left them by *revision, once they have
 * reported all. It moves that revision to the present. */
gboolean trail_close_departed(Region *region, int64_t *revision, GError **error);
