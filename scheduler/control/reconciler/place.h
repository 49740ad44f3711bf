/* Placement, on this scheduler's picture of the fleet. That may lag, so a transaction checks the cordon, and
 * the node checks its own room. */
#pragma once
#include "scheduler/state/runners/handle.h"

/* What a caller knows beside that picture. Either may be NULL. */
typedef struct {
    const GPtrArray *failures; /* A node's name for each start that has just failed there. */
    GHashTable *promised;      /* Load that is on its way, by the node's name. */
} PlacementHints;

/* The name of a node, in the arena. */
char *place_choose(const SchedulerContext *context, const Stored__Runner *runner, PlacementHints hints,
                   Arena *arena, GError **error);
/* Chooses, and applies TRIGGER_PLACED. */
gboolean place_runner(RunnerChange *change, PlacementHints hints, GError **error);

/* Yields. The node that has agreed to have idle runners hibernate for this one, or NULL. Its `next_node` is
 * asked first. */
char *place_make_room(const SchedulerContext *context, const Stored__Runner *runner, Arena *arena);
/* Yields. Whether a node, which suits the spec unless that is NULL, has been heard all through the last
 * lease. If none has, a silent node's silence may be the control plane's fault, and it may be about to
 * return. */
gboolean place_has_healthy_peer(const SchedulerContext *context, const Api__Template *spec);

/* As place_choose(), for a caller that does not need the reason: NULL if no node fits. */
char *place_suggest(const SchedulerContext *context, const Stored__Runner *runner, PlacementHints hints,
                    Arena *arena);
