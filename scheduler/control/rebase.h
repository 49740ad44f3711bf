/* Moves a runner to another image. The intent is recorded, and takes effect when the runner is next placed.
 * A node that finds a disk with the changes to another image resets those. */
#pragma once
#include "scheduler/state/entry.h"

/* Yields until it runs on the image. *resets is what its node tells, in the arena. */
View *rebase_runner(Entry *entry, const Api__RebaseRunnerRequest *request, Api__RebaseRunnerResponse **resets,
                    Arena *arena, GError **error);
/* For the change that places a runner. May yield. */
gboolean rebase_at_start(Change *change, GError **error);
