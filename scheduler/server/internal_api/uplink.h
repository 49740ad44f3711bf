/* The handlers of the Uplink service. Their context is the Region, and their caller is a node. */
#pragma once
#include "common/rpc/rpc.h"

extern const RpcRoute uplink_routes[];
