/* The handlers of the Node service. Their context is the Node. */
#pragma once
#include "common/rpc/rpc.h"

extern const RpcRoute service_routes[];
