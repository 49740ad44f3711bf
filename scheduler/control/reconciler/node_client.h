/* What the scheduler sends to nodes about a runner: the parts of requests, and the calls that several steps
 * share. */
#pragma once
#include "scheduler/state/context.h"
#include "torpor/cluster/v1/cluster.pb-c.h"

/* The timeout of a call in which a node uploads or downloads a disk. */
#define TRANSFER_TIMEOUT_MS (3600 * 1000L)

/* Names the runner's current instance. The result borrows from the record. */
Cluster__Instance *instance_of(const Stored__Runner *runner, Arena *arena);
/* Yields. The data key of the runner's tenant. */
Cluster__DataKey *data_key_of(const SchedulerContext *context, const Stored__Runner *runner, Arena *arena,
                              GError **error);
/* Yields. The request for StartRunner, which borrows from the record. */
Cluster__StartRunnerRequest *start_request_of(const SchedulerContext *context, const Stored__Runner *runner,
                                              Arena *arena, GError **error);

/* Yields. Ends the runner's instance on a node, and returns whether the node answered. A node that did not
 * learns of the stop from its next heartbeat. */
gboolean node_stop_runner(const SchedulerContext *context, const Stored__Runner *runner, const char *node,
                          gboolean remove_disk);
/* Yields until the runner's node enforces the stored rules and credentials, if the runner is on a ready node.
 */
gboolean node_push_egress(const SchedulerContext *context, const Stored__Runner *runner, GError **error);
