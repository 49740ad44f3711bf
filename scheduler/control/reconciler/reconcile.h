/* The reconciler does what a runner's record still calls for: it places, starts, swaps, hibernates, recovers
 * and destroys the runner. Any scheduler can repeat any step, so the record alone is enough to finish what a
 * crash has left half done. */
#pragma once
#include "scheduler/state/runners/handle.h"

/* Works on the runner in the background until nothing is left to do. A step that keeps failing is left to the
 * sweeper, which calls this again. */
void reconcile_soon(RunnerHandle *handle);
/* Calls reconcile_soon(), unless the view shows that there is nothing to do. */
void reconcile_if_due(RunnerHandle *handle, const RunnerView *view);
/* Yields. Stops a runner that is being deleted, erases its records and frees its name. */
gboolean reconcile_destroy(RunnerHandle *handle, const Stored__Runner *runner, GError **error);
