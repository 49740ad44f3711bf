/* Lets a client's call follow a runner while the reconciler works on it. The functions that take a view
 * yield, and replace it with a newer one. */
#pragma once
#include "scheduler/state/runners/handle.h"

/* Whether the runner's node is ready. */
gboolean node_is_ready(const RunnerHandle *handle, const Stored__Runner *runner);
/* ERR_UNAVAILABLE if the runner is live on a node that is not ready. */
gboolean check_reachable(const RunnerHandle *handle, const Stored__Runner *runner, GError **error);
/* ERR_NOT_FOUND if the runner is being deleted. */
gboolean check_not_deleting(const Stored__Runner *runner, GError **error);
/* Whether the runner is running on a ready node, and has finished any swap that it started with. */
gboolean is_up(const RunnerHandle *handle, const Stored__Runner *runner);

/* Applies a trigger to the view's runner. */
gboolean apply_trigger(RunnerHandle *handle, RunnerView **view, Trigger trigger, GError **error);
/* Starts the reconciler if it has work, and returns when the runner changes or after a short while. */
gboolean await_progress(RunnerHandle *handle, RunnerView **view, GError **error);
/* Waits until the runner is up, and wakes it if need be. */
gboolean await_running(RunnerHandle *handle, RunnerView **view, GError **error);
