/* What a node reports of a swap. Each call yields, and is ERR_ABORTED unless the instance is the runner's
 * live one, and on that node. */
#pragma once
#include "scheduler/mailbox/mailbox.h"

/* Stops the old process from committing, and returns what the node is to swap to. */
Cluster__SwapPlan *swap_begin(RunnerHandle *handle, const char *node, const Cluster__Instance *instance,
                              Arena *arena, GError **error);
/* Records that the swap has succeeded or failed. A repeated report does nothing. */
gboolean swap_end(RunnerHandle *handle, const char *node, const Cluster__EndSwapRequest *request,
                  GError **error);
