/* Placement, on this scheduler's picture of the fleet. That may lag, so a transaction checks the cordon, and
 * the node checks its own room. */
#pragma once
#include "scheduler/state/entry.h"

/* What a caller knows beside that picture. Either may be NULL. */
typedef struct {
    const GPtrArray *failures; /* A node's name for each start that has just failed there. */
    GHashTable *promised;      /* Load that is on its way, by the node's name. */
} Hints;

/* The name of a node, in the arena. */
char *place_choose(const Region *region, const Stored__Runner *runner, Hints hints, Arena *arena,
                   GError **error);
/* Chooses, and applies CAUSE_PLACED. */
gboolean place_runner(Change *change, Hints hints, GError **error);

/* Yields. The node that has agreed to have idle runners hibernate for this one, or NULL. Its `next_node` is
 * asked first. */
char *place_make_room(const Region *region, const Stored__Runner *runner, Arena *arena);
/* Yields. Whether a node, which suits the spec unless that is NULL, has been heard all through the last
 * lease. If none has, a silent node's silence may be the control plane's fault, and it may be about to
 * return. */
gboolean place_has_witness(const Region *region, const Api__Template *spec);
