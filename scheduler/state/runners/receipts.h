/* A receipt is a key in etcd that keeps a repeated request from being carried out twice. */
#pragma once
#include "scheduler/state/runners/handle.h"

/* Yields. A lease that lasts at least a day, or if it is brief 10 minutes; or zero. */
int64_t receipts_lease(SchedulerContext *context, gboolean is_brief, GError **error);

/* The idempotency key of a call for a runner. With an empty one, nothing is found or added. */
typedef struct {
    const char *what; /* The kind of thing that the call makes. */
    const char *key;
    Binary data;
    gboolean is_brief;
} Claim;

/* Yields. Looks for the claim's receipt. *found stays NULL if the key is new. ERR_EXISTS if it was used with
 * other data. */
gboolean receipt_find(const RunnerChange *change, const Claim *claim, const Stored__Receipt **found,
                      GError **error);
/* Yields. Adds the write of a receipt. The change then commits only if the key is new. */
gboolean receipt_add(RunnerChange *change, const Claim *claim, uint64_t number, uint64_t from_seq,
                     GError **error);
