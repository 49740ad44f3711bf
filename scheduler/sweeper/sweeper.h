/* The work that no call prompts. The schedulers elect one to do it, which only saves effort: every sweep is
 * safe to run twice at once. */
#pragma once
#include "scheduler/state/context.h"

/* Stands for election, for the life of the process. */
void sweeper_start(SchedulerContext *context);
