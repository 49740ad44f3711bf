/* What callers ask of a runner. Each call records the intent, and yields until the reconciler has carried it
 * out. If the caller goes away, the work goes on. */
#pragma once
#include "scheduler/state/runners/handle.h"

/* Returns when it is running on a node that is ready. `node` may be empty. */
RunnerView *runner_wake(RunnerHandle *handle, const char *node, GError **error);
/* The same, but a frozen one is thawed too. */
RunnerView *runner_thaw(RunnerHandle *handle, const char *node, GError **error);
/* The intent is recorded only once the input in hand has ended. */
RunnerView *runner_hibernate(RunnerHandle *handle, const Stored__Patience *deadline_terms, GError **error);
/* `id` may be empty. */
gboolean runner_delete(RunnerHandle *handle, const char *id, GError **error);
/* For the sweeper: deletes those that have reached their `ttl`. */
gboolean runners_expire(SchedulerContext *context, GError **error);
