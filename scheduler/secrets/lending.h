/* Lends a bridge the secret of one of a runner's credentials. */
#pragma once
#include "scheduler/state/region.h"
#include "torpor/cluster/v1/cluster.pb-c.h"

/* Yields. The runner must be that of the request's instance, freshly read, and live on the node that asks. */
Cluster__Loan *lend(Region *region, const Stored__Runner *runner, const Cluster__BorrowRequest *request,
                    Arena *arena, GError **error);
