/* Copies a runner's disk in advance while it runs, for a drain or a move. Both calls yield. */
#pragma once
#include "scheduler/state/context.h"

/* A round of copying that is this short has left little for the next. */
#define PRECOPY_SHORT_ROUND_MS 250

/* Has the runner's node store what has changed on the disk. It is no error if the node is short of space,
 * since the runner can still hibernate. */
gboolean precopy_store(const SchedulerContext *context, const Stored__Runner *runner, GError **error);
/* Has a node fetch the newest snapshot, the image and the code. If that fails, the start there takes longer.
 */
void precopy_fetch(const SchedulerContext *context, const Stored__Runner *runner, const char *node);
