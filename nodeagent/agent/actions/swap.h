/* Serves a scheduler's order to swap a runner's code. The supervisor does the swap itself: see
 * swap_attempt.h. */
#pragma once
#include "nodeagent/agent/instance/instance.h"

/* Yields. Fetches and checks the code while the old process goes on, lets that end its turn, has it suspend,
 * and waits for the supervisor. The errors are those of the Node service's call. */
gboolean swap_order(Instance *instance, const Cluster__SwapRunnerRequest *request, GError **error);
