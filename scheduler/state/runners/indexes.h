/* The index keys that lead to a runner. They follow from its records, and are written in the same
 * transaction. */
#pragma once
#include "scheduler/state/runners/handle.h"

/* Adds to a change the writes that bring the runner's index keys up to date. */
void indexes_update(const RunnerChange *change);

/* Yields. Sets *has_been if the runner is on that node, or has left it and the node may have more to report
 * of it. */
gboolean indexes_has_been_on(SchedulerContext *context, const char *node, const char *tenant,
                             const char *name, const char *id, gboolean *has_been, GError **error);
