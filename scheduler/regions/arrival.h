/* The destination's side of a move. It fills a copy of the runner, which holds the name and cannot run, and
 * makes that the owner in the transaction that records its verdict. Calls yield. */
#pragma once
#include "scheduler/regions/remote_regions.h"

/* One round of copying. The result has a verdict if the original is sealed, or cannot be taken. */
const Stored__Arrival *arrival_receive(SchedulerContext *context, RemoteRegion *peer,
                                       const Cluster__ReceiveRequest *request, Arena *arena, GError **error);
/* For the sweeper: drops the verdicts and the copies of moves that their sources have ended. */
gboolean arrivals_tidy(SchedulerContext *context, GError **error);
