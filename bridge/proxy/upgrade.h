/* Relays a connection after HTTP has switched it to another protocol. It may last for days, so its tokens
 * are charged message by message, and it is cut when its secret is deleted or its budget is spent. */
#pragma once
#include "bridge/proxy/relay.h"
#include "bridge/proxy/route.h"

/* Yields until the connection has ended. If it is cut, the calling coroutine is cancelled. */
void upgrade_relay(const Route *route, Endpoint client, Endpoint server, Mask *mask, gboolean is_websocket);
