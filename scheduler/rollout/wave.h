/* The runners that a rollout swaps at once. They are in its record before any is touched, and each one's own
 * record says how it has fared, so any scheduler can go on with a wave. */
#pragma once
#include "scheduler/rollout/rollout_state.h"

/* Yields until each runner has ended its swap or is unreachable, and then for the rollout's pause. It adds
 * the results to the state, and may roll the rollout back. ERR_ABORTED if the rollout has changed meanwhile.
 */
gboolean wave_run(RolloutState *state, GError **error);
