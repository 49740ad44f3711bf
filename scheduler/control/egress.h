/* Changes a runner's egress rules. */
#pragma once
#include "scheduler/state/entry.h"

/* Yields until no instance can use the old rules. */
View *egress_update(Entry *entry, const Api__UpdateEgressRequest *request, GError **error);
/* Yields until the runner's node enforces its stored rules and credentials, if it is on one that is ready. */
gboolean egress_push(const Region *region, const Stored__Runner *runner, GError **error);
