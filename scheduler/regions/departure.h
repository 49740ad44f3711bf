/* The source's side of a move. It has the destination copy the runner while the runner runs. Then it
 * hibernates and locks the runner, and asks the destination to accept it. Only the destination's answer ends
 * the lock: the runner is then erased here, or goes on here. Calls that take an error yield. */
#pragma once
#include "scheduler/mailbox/transfer.h"

/* Records the request, and waits. ERR_NOT_FOUND once the runner has left. If the request names this region,
 * the runner is returned. */
RunnerView *departure_request(RunnerHandle *handle, const Api__MoveRunnerRequest *request, GError **error);
/* For the sweeper: carries each move on, in the background. */
gboolean departures_drive(SchedulerContext *context, GError **error);
/* The answer to the destination's ReadRunner. */
gboolean departure_send(RunnerHandle *handle, const Cluster__ReadRunnerRequest *request, MoveBatchFunc send,
                        void *arg, GError **error);
