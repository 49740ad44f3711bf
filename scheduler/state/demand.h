/* What each tenant takes of this scheduler. */
#pragma once
#include "common/loop/sync.h"
#include "scheduler/state/region.h"

/* Pushes take turns, and so do imports, since they are held in memory. */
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
    int64_t rate_time_ns; /* See shares.c. */
    uint32_t open_calls;
    /* See quota.c. */
    Lock births;
    gboolean has_ample_births, has_ample_placements;
    LeakyBucket writes, payloads; /* See write_rate.c. */
    /* See strays.c. */
    GQueue cleanups;
    gboolean is_cleaning;
    Semaphore transfers[TRANSFER_KINDS];
} Demand;

typedef struct Demands Demands;

/* Both results live as long as the process. */
Demands *demands_new(void);
Demand *demand_of(const Region *region, const char *tenant);

typedef struct {
    Permit *own, *shared;
} TransferTurn;

/* Yields. Clear the turn after a failure too. No tenant gets all of the turns. */
gboolean transfer_turn_take(TransferTurn *turn, const Region *region, const char *tenant, TransferKind kind,
                            GError **error);
void transfer_turn_clear(TransferTurn *turn);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TransferTurn, transfer_turn_clear)
