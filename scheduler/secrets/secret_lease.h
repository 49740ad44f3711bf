/* Gives a bridge the secret of one of a runner's credentials, for a limited time. */
#pragma once
#include "scheduler/state/context.h"
#include "torpor/cluster/v1/cluster.pb-c.h"

/* Yields. The runner must be that of the request's instance, freshly read, and live on the node that asks. */
Cluster__SecretLease *secret_lease_issue(SchedulerContext *context, const Stored__Runner *runner,
                                         const Cluster__BorrowRequest *request, Arena *arena, GError **error);
