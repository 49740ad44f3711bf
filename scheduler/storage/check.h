/* Reads and verifies all that a tenant's runners need of the store. */
#pragma once
#include "scheduler/state/context.h"

/* Yields. `report` is called after each family, and may yield. Damage is no error. */
typedef gboolean (*CheckedFunc)(void *arg, const Api__CheckStoreResponse *progress, GError **error);
gboolean store_check_tenant(SchedulerContext *context, const char *tenant, CheckedFunc report, void *arg,
                            GError **error);
