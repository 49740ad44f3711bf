/* A tenant's limits on runners. Each check adds a condition to the change, so two schedulers cannot pass a
 * limit together. The checks yield, and refuse with ERR_EXHAUSTED. */
#pragma once
#include "scheduler/state/runners/handle.h"

/* Checks that the tenant may have one more runner. */
gboolean quota_check_create(RunnerChange *change, GError **error);
/* Checks that the tenant may have this runner on a node. */
gboolean quota_check_waking(RunnerChange *change, GError **error);
/* Yields. Close to a limit, a tenant's creates would conflict with each other, so this takes a lock that runs
 * them one at a time. Far from the limit it returns NULL. */
Held *quota_lock_creates(const SchedulerContext *context, const char *tenant);

/* Yields. For a change that is about to be committed: counts it against its tenant's limits, and holds it
 * back while the tenant writes too fast. */
gboolean quota_charge(RunnerChange *change, GError **error);
