/* The keys that lead to a runner. They follow from its records, and are written with them. */
#pragma once
#include "scheduler/state/runners/handle.h"

/* For handle.c. */
void indexes_update(const RunnerChange *change);

/* Yields. Whether the runner is on that node, or has left it and the node may have more to report of it. */
gboolean indexes_has_been_on(SchedulerContext *context, const char *node, const char *tenant,
                             const char *name, const char *id, gboolean *has_been, GError **error);
