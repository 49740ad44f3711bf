/* Limits the calls that a scheduler takes from each tenant: how many a second, how many may be open, and what
 * they may add to etcd. A call that is refused for the first two gets no audit event, or a flood would still
 * fill the audit log. */
#pragma once
#include "common/rpc/rpc.h"
#include "scheduler/server/calls/operations.h"
#include "scheduler/state/context.h"

/* The last eighth of the open calls is reserved for tenants that hold less than 1/SHARES of the limit. */
#define SHARES 128

/* Counts a call as open, for its token's tenant or as unauthenticated. It fails if too many are open. */
gboolean call_limits_enter(RpcCall *call, const SchedulerContext *context, GError **error);
/* Ends the count of a call. It does nothing for a call that was not counted. */
void call_limits_leave(RpcCall *call, const SchedulerContext *context);
/* Fails if the caller is past its limit of calls a second. */
gboolean call_limits_check_rate(RpcCall *call, const SchedulerContext *context, GError **error);
/* Yields. Checks a call that adds records against its tenant's space and rate of writes in etcd. While a full
 * etcd is being defragmented, every call that may write waits here. */
gboolean call_limits_check_etcd(RpcCall *call, const SchedulerContext *context, const Operation *operation,
                                GError **error);
