/* Proxies a connection that speaks HTTP/1, one request at a time. */
#pragma once
#include "bridge/net/stream.h"
#include "bridge/proxy/route.h"

/* Yields until the connection is over. */
void web_serve(Visit *visit, Stream *client, Entrance entrance);
