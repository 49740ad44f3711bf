/* Inputs that are sent later. A timer fires in the transaction that appends its input, so it fires once. All
 * calls yield. */
#pragma once
#include "scheduler/state/runners/handle.h"

RunnerView *timer_add(RunnerHandle *handle, const Api__CreateTimerRequest *request, Api__Timer *response,
                      GError **error);
RunnerView *timer_remove(RunnerHandle *handle, uint64_t id, GError **error);
gboolean timers_list(SchedulerContext *context, const Stored__Runner *runner,
                     Api__ListTimersResponse *response, Arena *arena, GError **error);

/* Fires the region's timers, until none is due within `horizon_ms`. `fired` is told of each runner. */
typedef void (*FiredFunc)(RunnerHandle *handle, const RunnerView *view);
gboolean timers_fire(SchedulerContext *context, int64_t horizon_ms, FiredFunc fired, GError **error);
