/* A runner's inbox, log, timers and receipts, as parcels for another region. Calls that take an error yield.
 */
#pragma once
#include "scheduler/mailbox/mailbox.h"
#include "torpor/cluster/v1/peer.pb-c.h"

typedef gboolean (*MoveBatchFunc)(void *arg, const Cluster__Parcel *parcel, GError **error);

/* What the request says the other region lacks. Inputs and timers can still change until the runner is
 * sealed, so they are sent only then. */
gboolean mailbox_export(RunnerHandle *handle, const RunnerView *view,
                        const Cluster__ReadRunnerRequest *request, MoveBatchFunc send, void *arg,
                        GError **error);
/* Adds such a parcel to an incoming runner, all of whose log is in segments. */
gboolean mailbox_import(RunnerChange *change, const Cluster__Parcel *parcel, GError **error);
/* Gives it the positions of the original, once all parcels are in. */
gboolean mailbox_take_over(RunnerChange *change, const Stored__Mailbox *original, GError **error);
