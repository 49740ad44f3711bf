/* Deletes the versions of code that nothing has used for `code_retention`, and then their bundles. The newest
 * version of each name stays. Both calls yield. */
#pragma once
#include "scheduler/state/context.h"

gboolean bundles_collect(SchedulerContext *context, const char *tenant, Api__CollectGarbageResponse *tally,
                         GError **error);
/* Collects the code of every tenant. */
gboolean bundles_collect_all(SchedulerContext *context, GError **error);
