/* The DNS server of the sandboxes. A query for a name that no rule allows never leaves the node. */
#pragma once
#include "bridge/guests/guest.h"
#include "bridge/net/stream.h"

#define BRIDGE_HOST "bridge.torpor"

/* Reads one datagram from the sandbox's DNS socket, and answers it as a flow. */
void names_receive(Guest *guest);
/* Answers queries over TCP. Yields until the client is done. */
void names_serve(Visit *visit, Stream *client);

/* Returns the addresses of a name that the operator's policy allows. Yields. Fails with ERR_DENIED if the
 * policy refuses all of them. */
GArray *names_resolve(Guest *guest, const char *name, GError **error);
