/* The sandboxes' DNS server. A name that is off a guest's list never leaves the node. */
#pragma once
#include "bridge/guests/guest.h"
#include "bridge/net/stream.h"

#define BRIDGE_HOST "bridge.torpor"

/* Takes one datagram from the guest's socket, and answers it in a visit. */
void names_receive(Guest *guest);
/* Yields until the client is done. */
void names_serve(Visit *visit, Stream *client);

/* Yields. Those of a name's addresses that the operator allows: ERR_DENIED if it has only others. */
GArray *names_resolve(Guest *guest, const char *name, GError **error);
