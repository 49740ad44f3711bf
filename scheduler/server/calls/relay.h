/* Carries a call to the node of its runner, and the answers back. */
#pragma once
#include "common/rpc/rpc.h"
#include "scheduler/state/context.h"

typedef struct {
    const char *name;
    const void *first; /* The request, which has been checked. */
    const MessageType *response_type;
    gboolean has_more_requests;
    gboolean is_long_lived; /* It is audited when it has begun. */
    gboolean never_wakes;   /* A runner that is not awake is ERR_NOT_FOUND, with *is_asleep set. */
    gboolean *is_asleep;    /* May be NULL. */
} RelayOptions;

/* Yields until the call is over. */
gboolean relay_call(RpcCall *call, SchedulerContext *context, const RelayOptions *options, GError **error);
