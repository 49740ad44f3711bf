/* Deletes the images, and the seeds of templates, that no record names any more. Both calls yield. */
#pragma once
#include "scheduler/state/region.h"

gboolean originals_collect(Region *region, const char *tenant, Api__CollectGarbageResponse *tally,
                           GError **error);
/* For every tenant. */
gboolean originals_collect_all(Region *region, GError **error);
