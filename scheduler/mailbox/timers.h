/* Inputs that are sent later. A timer fires in the transaction that appends its input, so it fires once. All
 * calls yield. */
#pragma once
#include "scheduler/state/entry.h"

View *timer_add(Entry *entry, const Api__CreateTimerRequest *request, Api__Timer *response, GError **error);
View *timer_remove(Entry *entry, uint64_t id, GError **error);
gboolean timers_list(Region *region, const Stored__Runner *runner, Api__ListTimersResponse *response,
                     Arena *arena, GError **error);

/* Fires the region's timers, until none is due within `horizon_ms`. `fired` is told of each runner. */
typedef void (*FiredFunc)(Entry *entry, const View *view);
gboolean timers_fire(Region *region, int64_t horizon_ms, FiredFunc fired, GError **error);
