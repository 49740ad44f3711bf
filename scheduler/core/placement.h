/* Chooses a node for a runner, as a pure function. */
#pragma once
#include "common/policy/load.h"
#include "torpor/stored/v1/records.pb-c.h"

typedef struct {
    const Stored__Node *record;
    gboolean ready;
    Load placed;
    uint32_t failures; /* How often this runner has just failed to start there. */
    gboolean is_fresh; /* It was drained lately, so it is unlikely to be drained next. */
} Candidate;

/* Whether the node would take the runner if it were empty. */
gboolean placement_suits(const Api__Template *spec, const Candidate *node);

/* Returns the best node. If none can take the runner, the error says why, and is ERR_EXHAUSTED if only
 * capacity is lacking. */
const Candidate *placement_choose(const Stored__Runner *runner, const Candidate *nodes, size_t count,
                                  GError **error);
