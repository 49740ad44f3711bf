/* The destination's side of a move. It fills a copy of the runner, which holds the name and cannot run. The
 * transaction that records the move's result also makes the copy the real runner. Calls yield. */
#pragma once
#include "scheduler/regions/remote_regions.h"

/* Runs one round of copying. The arrival is accepted if the original is locked for the move, and refused if
 * this region cannot take the runner. */
const Stored__Arrival *arrival_receive(SchedulerContext *context, RemoteRegion *peer,
                                       const Cluster__ReceiveRequest *request, Arena *arena, GError **error);
/* For the sweeper: drops the results and the copies of moves that their sources have ended. */
gboolean arrivals_tidy(SchedulerContext *context, GError **error);
