/* A receipt is a key that stops a repeat of what has been done. */
#pragma once
#include "scheduler/state/region.h"

/* Yields. A lease that lasts at least a day, or zero. */
int64_t receipts_lease(Region *region, GError **error);
