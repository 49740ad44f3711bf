/* Moves a runner to another image. The intent is recorded, and takes effect when the runner is next placed.
 * A node that finds a disk with the changes to another image resets those. */
#pragma once
#include "scheduler/state/runners/handle.h"

/* Yields until it runs on the image. *resets is what its node tells, in the arena. */
RunnerView *rebase_runner(RunnerHandle *handle, const Api__RebaseRunnerRequest *request,
                          Api__RebaseRunnerResponse **resets, Arena *arena, GError **error);
