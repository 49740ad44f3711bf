/* Wakes, hibernates and deletes runners for clients. Each call records the request, and yields until the
 * reconciler has carried it out. If the caller goes away, the work goes on. */
#pragma once
#include "scheduler/state/runners/handle.h"

/* Returns when the runner is running on a ready node. `node` names that node, or is empty. */
RunnerView *runner_wake(RunnerHandle *handle, const char *node, GError **error);
/* Wakes the runner as runner_wake() does, and also thaws it if it is frozen. */
RunnerView *runner_thaw(RunnerHandle *handle, const char *node, GError **error);
/* Waits for the runner's current input to end, and then hibernates the runner. */
RunnerView *runner_hibernate(RunnerHandle *handle, const Stored__TurnDeadline *deadline_terms,
                             GError **error);
/* Deletes the runner. Unless `id` is empty, only the runner with that id is deleted, and it is no error if
 * that is gone. */
gboolean runner_delete(RunnerHandle *handle, const char *id, GError **error);
/* For the sweeper: deletes the runners that have reached their `ttl`. */
gboolean runners_expire(SchedulerContext *context, GError **error);
