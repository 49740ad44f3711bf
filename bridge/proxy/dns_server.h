/* The DNS server of the sandboxes. A query for a name that no rule allows never leaves the node. */
#pragma once
#include "bridge/net/tcp_stream.h"
#include "bridge/sandboxes/flow.h"

#define BRIDGE_HOST "bridge.torpor"

/* Reads one datagram from the sandbox's DNS socket, and answers it as a flow. */
void dns_server_receive(BridgeSandbox *sandbox);
/* Answers queries over TCP. Yields until the client is done. */
void dns_server_serve_tcp(Flow *flow, TcpStream *client);

/* Returns the addresses of a name that the operator's policy allows. Yields. Fails with ERR_DENIED if the
 * policy refuses all of them. */
GArray *dns_server_resolve(BridgeSandbox *sandbox, const char *name, GError **error);
