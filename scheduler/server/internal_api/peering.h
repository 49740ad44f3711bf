/* The Peer service: what the schedulers of other regions call. Its context is the Region. */
#pragma once
#include "common/rpc/rpc.h"

extern const RpcRoute peering_routes[];
