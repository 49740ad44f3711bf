/* Proxies a connection that speaks HTTP/1, one request at a time. */
#pragma once
#include "bridge/net/tcp_stream.h"
#include "bridge/proxy/route.h"

/* Yields until the connection is over. */
void http_proxy_serve(Flow *flow, TcpStream *client, ProxyMode mode);
