/* What a call of the public API passes before its handler. */
#pragma once
#include "scheduler/server/scheduler.h"

/* Serves the API. */
RpcServer *gate_open(Scheduler *scheduler, GError **error);
