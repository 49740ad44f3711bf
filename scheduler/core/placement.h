/* Chooses a node for a runner, as a pure function. */
#pragma once
#include "common/base/error.h"
#include "torpor/stored/v1/records.pb-c.h"

typedef struct {
    const char *name, *pool;
    gboolean ready;
    uint32_t runners, max_runners;
    uint32_t failures; /* Of this runner's starts there, just now. */
} Candidate;

/* NULL, with the reason, if no node can take it. */
const Candidate *placement_choose(const Stored__Runner *runner, const Candidate *nodes, size_t count,
                                  GError **error);
