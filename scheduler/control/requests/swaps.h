/* What clients ask of a runner's code. Both calls yield. */
#pragma once
#include "scheduler/state/runners/handle.h"

/* Records the swap, wakes the runner if need be, and waits until the swap has succeeded or failed. */
RunnerView *swap_request(RunnerHandle *handle, const Api__SwapRunnerRequest *request, GError **error);
/* Sets whether the runner is pinned to its code. Rollouts leave a pinned runner alone. */
RunnerView *swap_pin(RunnerHandle *handle, gboolean pinned, GError **error);
