/* What operators ask of nodes. All calls yield, and their results are in the arena. */
#pragma once
#include "scheduler/state/context.h"

const Stored__Node *node_cordon(const SchedulerContext *context, char *name, gboolean cordoned, Arena *arena,
                                GError **error);
/* Each returns a record for each name. The second changes nothing, and fills in the response's plan. */
const Stored__Node *nodes_drain(const SchedulerContext *context, const Api__DrainNodesRequest *request,
                                Arena *arena, GError **error);
const Stored__Node *nodes_plan_drain(SchedulerContext *context, const Api__DrainNodesRequest *request,
                                     Api__DrainNodesResponse *response, Arena *arena, GError **error);
/* *recovered is the number of runners that it had. */
gboolean node_remove(const SchedulerContext *context, char *name, uint32_t *recovered, GError **error);
