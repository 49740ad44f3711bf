/* The source's side of a move. It has the destination copy the runner while that runs, then hibernates and
 * seals it, and asks for a verdict. Only that verdict ends the seal: the runner is then erased here, or goes
 * on here. Calls that take an error yield. */
#pragma once
#include "scheduler/mailbox/transfer.h"

/* Records the wish, and waits. ERR_NOT_FOUND once the runner has left. If it is to be in this region, it is
 * returned. */
RunnerView *departure_request(RunnerHandle *handle, const Api__MoveRunnerRequest *request, GError **error);
/* For the sweeper: carries each move on, in the background. */
gboolean departures_drive(SchedulerContext *context, GError **error);
/* The answer to the destination's ReadRunner. */
gboolean departure_send(RunnerHandle *handle, const Cluster__ReadRunnerRequest *request, MoveBatchFunc send,
                        void *arg, GError **error);
