/* Divides a scheduler's calls among those who make them: how many a second, and how many may be open. A call
 * that is refused here has no audit event, or a flood would fill the audit stream all the same. */
#pragma once
#include "common/rpc/rpc.h"
#include "scheduler/state/region.h"

/* The last eighth of the open calls is for tenants that have less than one of this many shares. */
#define SHARES 128

/* Counts a call as open, for its token's tenant or as a stranger's, until shares_leave(). That takes any
 * call. */
gboolean shares_enter(RpcCall *call, const Region *region, GError **error);
void shares_leave(RpcCall *call, const Region *region);
gboolean shares_check_rate(RpcCall *call, const Region *region, GError **error);
