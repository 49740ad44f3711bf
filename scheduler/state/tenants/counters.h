/* Counts what each tenant uses of this scheduler. */
#pragma once
#include "common/loop/sync.h"
#include "common/policy/rate_limiter.h"
#include "scheduler/state/context.h"

/* Pushes of code and imports of images are held in memory, so only a few of each run at once. */
typedef enum {
    TRANSFER_PUSH,
    TRANSFER_IMPORT,
    TRANSFER_KINDS,
} TransferKind;

typedef struct {
    double bytes;
    int64_t leaked_at;
} LeakyBucket;

typedef struct {
    RateLimiter call_rate; /* See call_limits.c. */
    uint32_t open_calls;
    /* See quota.c. */
    Lock create_lock;
    gboolean has_ample_creates, has_ample_placements;
    LeakyBucket writes, payloads; /* See write_rate.c. */
    /* See strays.c. */
    GQueue cleanups;
    gboolean is_cleaning;
    Semaphore transfers[TRANSFER_KINDS];
} TenantCounters;

typedef struct TenantCounterTable TenantCounterTable;

/* The table, and each tenant's counters in it, live as long as the process. */
TenantCounterTable *tenant_counters_new(void);
TenantCounters *tenant_counters_of(const SchedulerContext *context, const char *tenant);

typedef struct {
    Permit *own, *shared;
} TransferSlot;

/* Yields until a slot is free. Clear the slot after a failure too. No tenant gets all of the slots. */
gboolean transfer_slot_take(TransferSlot *slot, const SchedulerContext *context, const char *tenant,
                            TransferKind kind, GError **error);
void transfer_slot_clear(TransferSlot *slot);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TransferSlot, transfer_slot_clear)
