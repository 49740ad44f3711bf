/* Takes a runner's disk and state back to one of its snapshots. */
#pragma once
#include "scheduler/state/runners/handle.h"

/* Yields. It first keeps the present disk as a snapshot, so that the rewind can be undone. A runner that was
 * awake is running again when the call returns. */
RunnerView *runner_rewind(RunnerHandle *handle, const Api__RewindRunnerRequest *request, GError **error);
