/* Divides the room in etcd among the tenants, whatever their quotas. A tenant may hold a multiple of the room
 * that is still free. So a tenant alone can use most of etcd, and the largest is always the first to be
 * refused. Until etcd is half full, none of this costs anything. */
#pragma once
#include "scheduler/state/context.h"

typedef struct Space Space;

typedef enum {
    /* Runners, inputs, timers and snapshots. */
    SPACE_FOR_WORK,
    /* Templates, secrets, tokens and the like. A tenant whose work is refused can still change these. */
    SPACE_FOR_SETTINGS,
    /* What a runner adds while it is awake, such as automatic snapshots. */
    SPACE_FOR_WAKING,
} SpaceUse;

/* It lives as long as the process. */
Space *space_new(void);

/* Whether the tenant may add more to etcd. */
gboolean space_has_room(const SchedulerContext *context, const char *tenant, SpaceUse use);
/* ERR_EXHAUSTED unless the tenant may add more. A refusal is counted in the metrics. */
gboolean space_check(const SchedulerContext *context, const char *tenant, SpaceUse use, GError **error);
/* How long the tail of a log may be for a commit to be taken. A tenant with no room keeps short tails. */
uint64_t space_tail_limit(const SchedulerContext *context, const char *tenant, uint64_t usual_bytes);

/* Yields. For before a runner is deleted. If the tenants' records alone fill etcd, it takes no transaction.
 * Then this first removes the runner's inputs, receipts, timers and log tail, which needs none. */
gboolean space_prepare_deletion(const SchedulerContext *context, const Stored__Runner *runner,
                                GError **error);
