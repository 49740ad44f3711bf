/* Looks up one host name in the background, and remembers its addresses.
 *
 * libcurl would look the name up for each new connection, and drop the answer if the call had timed out by
 * then. With a DNS server that is slower than a call may be, no call would ever connect. */
#pragma once
#include "common/loop/coro.h"

typedef struct Resolver Resolver;

/* The resolver lives as long as the process. */
Resolver *resolver_new(const char *host);
/* Returns the last known addresses, as in "192.0.2.1,[2001:db8::1]"; they are valid until the caller yields.
 * Yields only while no lookup has succeeded yet. */
const char *resolver_addresses(Resolver *resolver, int64_t deadline, GError **error);
/* Starts a lookup unless one is under way. The known addresses stay in use until a lookup succeeds. */
void resolver_refresh(Resolver *resolver);
