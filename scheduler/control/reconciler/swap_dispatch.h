/* The reconciler's step that has a node carry out a runner's swap. */
#pragma once
#include "scheduler/state/runners/handle.h"
#include "torpor/cluster/v1/cluster.pb-c.h"

/* Whether the swap with this id is the one that the runner has begun and not ended. */
gboolean swap_is_under_way(const Stored__Runner *runner, uint64_t swap);
/* Yields. Describes the runner's current code and its swap for the node. */
Cluster__SwapPlan *swap_plan_of(const SchedulerContext *context, const RunnerView *view, Arena *arena,
                                GError **error);
/* Yields until the node has ended the runner's swap, or the swap has been replaced or called off. */
gboolean swap_dispatch(RunnerHandle *handle, const RunnerView *view, GError **error);
