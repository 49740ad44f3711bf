/* A node deletes a disk that has unstored work only on an order that names the runner. If the node is
 * unreachable when its runner is deleted, the order waits in etcd. */
#pragma once
#include "scheduler/state/runners/handle.h"

/* Adds the order to the change that erases a placed runner. */
void removal_add(RunnerChange *change);
/* For the sweeper. Yields. Delivers the orders whose nodes are back. */
gboolean removals_deliver(SchedulerContext *context, GError **error);
