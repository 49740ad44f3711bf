/* Passes a client's further requests on to another call, in the background. */
#pragma once
#include "common/rpc/rpc.h"

typedef struct {
    RpcCall *client, *onward;
    gboolean (*send)(RpcCall *onward, const void *request, GError **error);
    const void *first; /* If set, this request is sent first. */
    /* The rest is the pump's. */
    gboolean has_received;
    Coro *handler, *coro;
    GError *error;
} Pump;

/* If the client's requests break off, the coroutine that calls this is cancelled. */
void pump_start(Pump *pump);
/* Yields, unless it was never started. If the handler has an error, and a malformed request is the cause, it
 * gets that instead. */
void pump_stop(Pump *pump, GError **error);
