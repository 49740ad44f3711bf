/* A tenant's limits on runners. Each check adds a condition to the change, so two schedulers cannot pass a
 * limit together. Both are ERR_EXHAUSTED. */
#pragma once
#include "scheduler/state/entry.h"

/* Yields. Whether the tenant may have one more runner. */
gboolean quota_check_birth(Change *change, GError **error);
/* Whether it may have this one on a node. */
gboolean quota_check_waking(Change *change, GError **error);
/* Yields. Whoever holds the result, which may be NULL, spares others of this scheduler a conflict. */
Held *quota_take_turn(const Region *region, const char *tenant);
