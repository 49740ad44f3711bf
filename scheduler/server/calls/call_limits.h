/* Divides a scheduler's calls among those who make them: how many a second, how many may be open, and what
 * they may add to etcd. A call that is refused for the first two has no audit event, or a flood would fill
 * the audit stream all the same. */
#pragma once
#include "common/rpc/rpc.h"
#include "scheduler/server/calls/operations.h"
#include "scheduler/state/context.h"

/* The last eighth of the open calls is for tenants that have less than one of this many shares. */
#define SHARES 128

/* Counts a call as open, for its token's tenant or as a stranger's, until call_limits_leave(). That takes any
 * call. */
gboolean call_limits_enter(RpcCall *call, const SchedulerContext *context, GError **error);
void call_limits_leave(RpcCall *call, const SchedulerContext *context);
gboolean call_limits_check_rate(RpcCall *call, const SchedulerContext *context, GError **error);
/* Yields. Holds a call that adds records against its tenant's room and rate of writes in etcd. While a full
 * etcd is being defragmented, every call that may write waits here. */
gboolean call_limits_check_etcd(RpcCall *call, const SchedulerContext *context, const Operation *operation,
                                GError **error);
