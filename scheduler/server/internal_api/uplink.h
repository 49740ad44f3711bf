/* The Uplink service, which nodes call. Its handlers get the SchedulerContext, and rpc_caller() is the node's
 * name. */
#pragma once
#include "common/rpc/rpc.h"

extern const RpcRoute uplink_routes[];
