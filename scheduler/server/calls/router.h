/* Routes a call to the region that it is for: this one, or another on the client's behalf. */
#pragma once
#include "scheduler/regions/remote_regions.h"
#include "scheduler/server/calls/operations.h"

/* Sets the call's access scope, and runs its handler or forwards it. Yields until the call is over. */
gboolean router_serve(RpcCall *call, SchedulerContext *context, const Operation *operation, GError **error);
/* Yields. Makes a unary call of another region's public API, for the same client. */
void *router_ask(RpcCall *call, RemoteRegion *peer, const char *method, const void *request, GError **error);

/* Reduces a filter's REGION/NAME or NAME#ID to the name or the id that events have. It refuses what no runner
 * can be called, and leaves an empty filter as it is. */
gboolean router_read_filter(const SchedulerContext *context, char **runner, Arena *arena, GError **error);
