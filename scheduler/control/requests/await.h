/* How a call follows a runner while the reconciler works on it. Those that take a view yield, and replace it.
 */
#pragma once
#include "scheduler/state/runners/handle.h"

gboolean node_is_ready(const RunnerHandle *handle, const Stored__Runner *runner);
/* Fails if the runner is live on a node that is not. */
gboolean check_reachable(const RunnerHandle *handle, const Stored__Runner *runner, GError **error);
/* Fails if it is being deleted. */
gboolean check_not_deleting(const Stored__Runner *runner, GError **error);
/* Whether it is running on a node that is ready, and no longer choosing the code to start with. */
gboolean is_up(const RunnerHandle *handle, const Stored__Runner *runner);

gboolean apply_trigger(RunnerHandle *handle, RunnerView **view, Trigger trigger, GError **error);
/* Returns after a change, or a short while. */
gboolean await_progress(RunnerHandle *handle, RunnerView **view, GError **error);
/* Wakes it, if need be. */
gboolean await_running(RunnerHandle *handle, RunnerView **view, GError **error);
