/* What operators ask of nodes. All calls yield, and their results are in the arena. */
#pragma once
#include "scheduler/state/context.h"

/* Sets whether the node takes no new runners, and returns its record. */
const Stored__Node *node_cordon(const SchedulerContext *context, char *name, gboolean cordoned, Arena *arena,
                                GError **error);
/* Begins to drain the nodes. Returns a record for each name. */
const Stored__Node *nodes_drain(const SchedulerContext *context, const Api__DrainNodesRequest *request,
                                Arena *arena, GError **error);
/* Fills in the response's plan of what a drain would do, and changes nothing. Returns a record for each name.
 */
const Stored__Node *nodes_plan_drain(SchedulerContext *context, const Api__DrainNodesRequest *request,
                                     Api__DrainNodesResponse *response, Arena *arena, GError **error);
/* Removes a node from the fleet. *recovered is the number of runners that it had. */
gboolean node_remove(const SchedulerContext *context, char *name, uint32_t *recovered, GError **error);
