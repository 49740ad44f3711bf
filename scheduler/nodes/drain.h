/* Carries out the drains that the nodes' records call for. A new sweeper goes on from those alone. */
#pragma once
#include "scheduler/state/context.h"

#define DRAIN(name) API__DRAIN_STATE__DRAIN_STATE_##name

/* Starts a coroutine for each drain that has none. `driven` is the set of the names of their nodes, and owns
 * those names. */
void drains_drive(SchedulerContext *context, GHashTable *driven);
