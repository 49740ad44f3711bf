/* Changes a runner's egress rules. */
#pragma once
#include "scheduler/state/runners/handle.h"

/* Yields until no instance can use the old rules. */
RunnerView *egress_update(RunnerHandle *handle, const Api__UpdateEgressRequest *request, GError **error);
