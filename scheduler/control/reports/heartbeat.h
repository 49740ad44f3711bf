/* Answers a node's heartbeat: renews its lease, and tells it which of its instances are still valid. */
#pragma once
#include "scheduler/state/context.h"
#include "torpor/cluster/v1/cluster.pb-c.h"

/* Yields. The response borrows from the request and the arena. */
gboolean heartbeat_answer(SchedulerContext *context, const char *node,
                          const Cluster__HeartbeatRequest *request, Cluster__HeartbeatResponse *response,
                          Arena *arena, GError **error);

/* ERR_INVALID unless a node's request names an instance, with a valid tenant and name. */
gboolean instance_check(const Cluster__Instance *instance, GError **error);
