/* Changes a runner's egress rules. */
#pragma once
#include "scheduler/state/entry.h"

/* Yields until no instance can use the old rules. */
View *egress_update(Entry *entry, const Api__UpdateEgressRequest *request, GError **error);
