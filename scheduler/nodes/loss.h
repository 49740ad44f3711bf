/* Tells a node that is gone from a control plane that was. */
#pragma once
#include "scheduler/state/region.h"

/* Both yield. The first marks the nodes that are lost; the second drops the records of removed ones. */
gboolean loss_find(const Region *region, GError **error);
gboolean loss_forget(const Region *region, GError **error);
