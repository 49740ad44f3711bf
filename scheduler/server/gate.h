/* What a call of the public API passes before its handler: the token, the permission and the rate. */
#pragma once
#include "scheduler/server/scheduler.h"

/* Serves the API to clients, and returns that server; and to other regions, if there are any. */
RpcServer *gate_open(Scheduler *scheduler, GError **error);
