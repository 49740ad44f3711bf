/* Deletes the objects that no runner needs. It takes no lock, and can be stopped at any point or run twice at
 * once; docs/storage.md says why that is safe. All calls yield. */
#pragma once
#include "scheduler/state/context.h"

/* Collects the families that have lost a runner. */
gboolean collect_urgent(SchedulerContext *context, GError **error);
/* Collects the families that have dropped a snapshot. */
gboolean collect_pending(SchedulerContext *context, GError **error);

/* For every family that the tenant has objects of, and for its code and images. `report` is called after
 * each, and may yield. */
typedef gboolean (*CollectedFunc)(void *arg, const Api__CollectGarbageResponse *progress, GError **error);
gboolean collect_all(SchedulerContext *context, const char *tenant, CollectedFunc report, void *arg,
                     GError **error);
