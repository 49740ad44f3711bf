/* What a runner takes on in the write that places it on a node. Both calls may yield. */
#pragma once
#include "scheduler/state/runners/handle.h"

/* Gives the runner its template's current settings, and begins a swap to the code of the template's rollouts.
 */
gboolean swap_follow_at_start(RunnerChange *change, GError **error);
/* Moves the runner to the image that a rebase has asked for, if any, and keeps a snapshot to go back to. */
gboolean rebase_at_start(RunnerChange *change, GError **error);
