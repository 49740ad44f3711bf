/* What a call of the public API passes before its handler: the token, the permission, the rate and
 * the share of open calls. */
#pragma once
#include "scheduler/server/scheduler.h"

/* Serves the API to clients, and returns that server; and to other regions, if there are any. */
RpcServer *gate_open(Scheduler *scheduler, GError **error);
