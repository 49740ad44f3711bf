/* Places runners on nodes, using this scheduler's cache of the fleet. The cache may lag, so the transaction
 * checks the node's cordon, and the node checks its own capacity. */
#pragma once
#include "scheduler/state/runners/handle.h"

/* What a caller knows that the cache does not. Either field may be NULL. */
typedef struct {
    const GPtrArray *failures; /* A node's name for each start that has just failed there. */
    GHashTable *promised;      /* Load that is on its way, by the node's name. */
} PlacementHints;

/* Chooses a node for the runner, and returns its name in the arena. The errors are those of
 * placement_choose(). */
char *place_choose(const SchedulerContext *context, const Stored__Runner *runner, PlacementHints hints,
                   Arena *arena, GError **error);
/* Chooses a node, and applies TRIGGER_PLACED to the change. */
gboolean place_runner(RunnerChange *change, PlacementHints hints, GError **error);

/* Yields. Asks nodes to hibernate idle runners to make room for this runner, beginning with its `next_node`.
 * Returns the node that agreed, or NULL. */
char *place_make_room(const SchedulerContext *context, const Stored__Runner *runner, Arena *arena);
/* Yields. Whether some node has been in touch with the control plane throughout the last lease. Unless `spec`
 * is NULL, that node must suit it. If there is no such node, another node's silence may be the control
 * plane's fault, and that node may be about to return. */
gboolean place_has_healthy_peer(const SchedulerContext *context, const Api__Template *spec);

/* As place_choose(), for a caller that does not need the reason: NULL if no node fits. */
char *place_suggest(const SchedulerContext *context, const Stored__Runner *runner, PlacementHints hints,
                    Arena *arena);
