/* The node's part of a swap. etcd alone says which code stands. From before the sandbox is touched until the
 * swap is over, the assignment's file says is_swapping, and a keeper that finds that asks before it runs
 * anything. So a swap that is cut short, a wake with new code and a rollback are one path. */
#pragma once
#include "nodeagent/agent/instance.h"
#include "nodeagent/runner/session.h"

/* Yields. Fetches and checks the code while the old process goes on, lets that end its turn, has it suspend,
 * and waits for the keeper. The errors are those of the Node service's call. */
gboolean swap_order(Instance *instance, const Cluster__SwapRunnerRequest *request, GError **error);

/* For the keeper, while the assignment is_swapping. Yields. If new code is accepted, this lasts as long as
 * its process, and sets `end`. TRUE if there is no reason to pause afterwards. */
gboolean swap_advance(Instance *instance, SessionEnd *end);
