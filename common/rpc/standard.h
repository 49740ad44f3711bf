/* gRPC's standard services, which every server has. The context of their handlers is the RpcServerOptions. */
#pragma once
#include "common/rpc/rpc.h"

extern const RpcService *const health_service, *const reflection_service;
extern const RpcRoute health_routes[], reflection_routes[];
