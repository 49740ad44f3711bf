/* Moves a runner to another image. The request is recorded, and takes effect when the runner is next placed.
 * A node that finds a disk with changes to another image resets those changes. */
#pragma once
#include "scheduler/state/runners/handle.h"

/* Yields until the runner runs on the new image. *resets is what its node has reset, in the arena. */
RunnerView *rebase_runner(RunnerHandle *handle, const Api__RebaseRunnerRequest *request,
                          Api__RebaseRunnerResponse **resets, Arena *arena, GError **error);
