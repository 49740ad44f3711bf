/* The canary of a rollout that no awake runner has taken: a new runner of the template, which starts with a
 * swap to the rollout's code and is deleted again.
 *
 * Its name follows from the rollout, so the next sweeper goes on with it after a crash. Its `ttl` is short
 * and is renewed while a sweeper waits for it, so it also goes if the rollout or the template has gone
 * meanwhile. */
#pragma once
#include "scheduler/rollout/rollout_state.h"

/* Yields until the runner has tried the code and is deleted, and then promotes the rollout or rolls it back.
 * ERR_ABORTED if the rollout has changed meanwhile, or someone else has deleted the runner. */
gboolean canary_run(RolloutState *state, GError **error);
