/* The DNS messages that the bridge takes and gives. Pure. */
#pragma once
#include <arpa/nameser.h>

#include "common/base/message.h"
#include "common/policy/rule.h"

typedef struct {
    Binary packet; /* Its header and its question, borrowed. */
    HostName name;
    gboolean is_host_name; /* If not, `name` is as much of it as fits, with escapes. */
    gboolean wants_address;
} DnsQuery;

/* FALSE unless it is a query with one question. */
gboolean dns_parse(Binary packet, DnsQuery *query);
/* `addresses` is of Address, or NULL. If they do not fit, the answer tells the client to ask over TCP. */
GBytes *dns_answer(const DnsQuery *query, ns_rcode code, const GArray *addresses, size_t room_bytes);
