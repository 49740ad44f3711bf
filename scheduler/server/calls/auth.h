/* What a call of the public API passes before its handler: the token, the permission, the rate and
 * the share of open calls. */
#pragma once
#include "scheduler/server/startup/scheduler.h"

/* Serves the API to clients, and returns that server; and to other regions, if there are any. */
RpcServer *auth_serve_api(Scheduler *scheduler, GError **error);
