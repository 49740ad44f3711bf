/* Authenticates each call of the public API, and checks its permission and its limits before it is routed. */
#pragma once
#include "scheduler/server/startup/scheduler.h"

/* Serves the API to clients, and returns that server. It also serves other regions, if there are any. */
RpcServer *auth_serve_api(Scheduler *scheduler, GError **error);
