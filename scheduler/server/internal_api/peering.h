/* The Peer service, which the schedulers of other regions call. Its handlers get the SchedulerContext. */
#pragma once
#include "common/rpc/rpc.h"

extern const RpcRoute peering_routes[];
