/* Rollouts. One moves through these phases, each a change of its record and its template's together:
 *
 *   open      The template's `open` target reaches only the runners that a wave picks. If none of
 *             them takes the code, a throwaway runner tries it.
 *   settled   Its `settled` target reaches every runner that is placed from now on, and waves pick up those
 *             that were placed meanwhile. So nothing is ever done for a hibernated runner.
 *   back      The template has neither, and the same two ways take runners back to their earlier code.
 *
 * All calls yield, but for the last. */
#pragma once
#include "scheduler/state/context.h"

Api__Rollout *rollout_start(SchedulerContext *context, const char *tenant,
                            const Api__StartRolloutRequest *request, Arena *arena, GError **error);
Api__Rollout *rollout_get(SchedulerContext *context, const char *tenant, const char *template, Arena *arena,
                          GError **error);
Api__Rollout *rollout_undo(SchedulerContext *context, const char *tenant,
                           const Api__UndoRolloutRequest *request, Arena *arena, GError **error);

/* For the sweeper: sees that every rollout that has not ended is being driven. */
gboolean rollouts_drive(SchedulerContext *context, GError **error);
/* Drives one rollout in the background, if this scheduler is the sweeper. */
void rollout_drive(SchedulerContext *context, const char *tenant, const char *template);
