/* The runners on which a rollout's code has failed. A wave counts its own. But a runner may fail after its
 * wave, or when it wakes, so each write of a runner's record also keeps an index key for it while it has such
 * a problem. */
#pragma once
#include "scheduler/rollout/rollout_state.h"

/* Adds a runner to the failures that the status shows, unless it is there or the list is full. */
void failures_list(const RolloutState *state, const char *runner, const char *problem);
/* Yields. Brings the status up to date with the index keys. Unless `blames_code` is NULL, it is set to FALSE
 * if all of the failures have other causes than the code, such as a turn that did not end. */
gboolean failures_gather(const RolloutState *state, gboolean *blames_code, GError **error);
/* Yields. Gathers the failures, and rolls the rollout back if they are too many. */
gboolean failures_judge(RolloutState *state, gboolean is_canary, GError **error);
