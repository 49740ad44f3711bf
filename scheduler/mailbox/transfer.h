/* Sends a moving runner's inbox, log, timers and receipts to another region in batches (FilePartBatch on the
 * wire), and takes them in there. Calls that take an error yield. */
#pragma once
#include "scheduler/mailbox/mailbox.h"
#include "torpor/cluster/v1/peer.pb-c.h"

typedef gboolean (*MoveBatchFunc)(void *arg, const Cluster__MoveData *parcel, GError **error);

/* Sends what the request says that the other region lacks. Inputs and timers can still change until the
 * runner is locked for the move, so they are sent only then. */
gboolean mailbox_export(RunnerHandle *handle, const RunnerView *view,
                        const Cluster__ReadRunnerRequest *request, MoveBatchFunc send, void *arg,
                        GError **error);
/* Adds one batch to an incoming runner, all of whose log is in segments. */
gboolean mailbox_import(RunnerChange *change, const Cluster__MoveData *parcel, GError **error);
/* Gives the incoming runner the log and inbox positions of the original, once all batches are in. */
gboolean mailbox_take_over(RunnerChange *change, const Stored__Mailbox *original, GError **error);
