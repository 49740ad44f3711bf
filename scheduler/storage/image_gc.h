/* Deletes the images, and the seeds of templates, that no record names any more. Both calls yield. */
#pragma once
#include "scheduler/state/context.h"

gboolean image_gc_collect(SchedulerContext *context, const char *tenant, Api__CollectGarbageResponse *tally,
                          GError **error);
/* Collects the images of every tenant. */
gboolean image_gc_collect_all(SchedulerContext *context, GError **error);
