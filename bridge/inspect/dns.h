/* Parses DNS queries and builds their answers. No call does any I/O. */
#pragma once
#include <arpa/nameser.h>

#include "common/base/message.h"
#include "common/policy/rule.h"

typedef struct {
    Binary packet; /* The query's header and question. It points into the caller's packet. */
    HostName name;
    gboolean is_host_name; /* If FALSE, `name` holds as much of the name as fits, with escapes. */
    gboolean wants_address;
} DnsQuery;

/* Returns FALSE unless the packet is a query with exactly one question. */
gboolean dns_parse(Binary packet, DnsQuery *query);
/* `addresses` is an array of Address, or NULL. If they do not all fit, the answer tells the client to ask
 * again over TCP. */
GBytes *dns_answer(const DnsQuery *query, ns_rcode code, const GArray *addresses, size_t room_bytes);
