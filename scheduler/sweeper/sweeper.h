/* The background work that no call prompts. The schedulers elect one, the sweeper, to do it. That only saves
 * effort: every sweep is safe to run twice at once. */
#pragma once
#include "scheduler/state/context.h"

/* Campaigns to be the sweeper for the life of the process, and runs the sweeps while it is. */
void sweeper_start(SchedulerContext *context);
