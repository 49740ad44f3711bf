/* Copies a runner's disk ahead while it runs, for a drain or a move. Both calls yield. */
#pragma once
#include "scheduler/state/context.h"

/* A round this short has left little for the next. */
#define PRECOPY_SHORT_ROUND_MS 250

/* Has its node store what has changed. It is no error if that is short of space, since it can still
 * hibernate. */
gboolean precopy_store(const SchedulerContext *context, const Stored__Runner *runner, GError **error);
/* Has a node fetch the newest snapshot, the image and the code. If that fails, the start there takes longer.
 */
void precopy_fetch(const SchedulerContext *context, const Stored__Runner *runner, const char *node);
