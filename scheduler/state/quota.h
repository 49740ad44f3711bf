/* A tenant's limits on runners. Each check adds a condition to the change, so two schedulers cannot pass a
 * limit together. The checks yield, and refuse with ERR_EXHAUSTED. */
#pragma once
#include "scheduler/state/entry.h"

/* Whether the tenant may have one more runner. */
gboolean quota_check_birth(Change *change, GError **error);
/* Whether the tenant may have this runner on a node. */
gboolean quota_check_waking(Change *change, GError **error);
/* Yields. Close to a limit, the creates of a tenant would conflict with each other, so there they take turns.
 * Elsewhere the result is NULL. */
Held *quota_take_turn(const Region *region, const char *tenant);

/* Yields. For a change that is about to be committed: counts it against its tenant's limits, and holds it
 * back while the tenant writes too fast. */
gboolean quota_charge(Change *change, GError **error);
