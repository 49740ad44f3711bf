#include "bridge/inspect/dns.h"

#include <resolv.h>

/* An address stays allowed however old it is, so the TTL only decides how soon a client sees a change. */
#define TTL_S 10
#define RECORD_BYTES (NS_INT16SZ + NS_RRFIXEDSZ + NS_INADDRSZ)

/* Returns the size of the question's name, or zero if the name is compressed. A valid query has no earlier
 * name to point to, and a pointer into the header would mean something else in the answer. */
static size_t plain_name_bytes(Binary packet)
{
    for (size_t at = NS_HFIXEDSZ; at < packet.len && !(packet.data[at] & NS_CMPRSFLGS);
         at += 1 + packet.data[at])
        if (!packet.data[at])
            return at + 1 - NS_HFIXEDSZ;
    return 0;
}

gboolean dns_parse(Binary packet, DnsQuery *query)
{
    ns_msg message;
    ns_rr pending;
    size_t name_bytes = plain_name_bytes(packet);
    if (!name_bytes || ns_initparse(packet.data, (int)packet.len, &message) < 0 ||
        ns_msg_getflag(message, ns_f_qr) || ns_msg_getflag(message, ns_f_opcode) != ns_o_query ||
        ns_msg_count(message, ns_s_qd) != 1 || ns_parserr(&message, ns_s_qd, 0, &pending) < 0)
        return FALSE;
    query->packet = (Binary){ NS_HFIXEDSZ + name_bytes + NS_QFIXEDSZ, packet.data };
    query->wants_address = pending.type == ns_t_a && pending.rr_class == ns_c_in;
    query->is_host_name = host_name_parse(pending.name, strlen(pending.name), &query->name);
    if (!query->is_host_name)
        g_strlcpy(query->name.text, pending.name, sizeof query->name.text);
    return TRUE;
}

GBytes *dns_answer(const DnsQuery *query, ns_rcode code, const GArray *addresses, size_t room_bytes)
{
    size_t count = addresses ? addresses->len : 0,
           fitting = MIN(count, (room_bytes - query->packet.len) / RECORD_BYTES);
    size_t size = query->packet.len + fitting * RECORD_BYTES;
    uint8_t *answer = memcpy(g_malloc(size), query->packet.data, query->packet.len);
    HEADER asked;
    memcpy(&asked, answer, sizeof asked);
    HEADER header = { .id = asked.id,
                      .rd = asked.rd,
                      .qr = 1,
                      .ra = 1,
                      .tc = fitting < count,
                      .rcode = code,
                      .qdcount = htons(1),
                      .ancount = htons(fitting) };
    memcpy(answer, &header, sizeof header);

    uint8_t *cursor = answer + query->packet.len;
    for (size_t i = 0; i < fitting; i++) {
        /* A pointer to the name in the question. */
        NS_PUT16(NS_CMPRSFLGS << 8 | NS_HFIXEDSZ, cursor);
        NS_PUT16(ns_t_a, cursor);
        NS_PUT16(ns_c_in, cursor);
        NS_PUT32(TTL_S, cursor);
        NS_PUT16(NS_INADDRSZ, cursor);
        NS_PUT32(g_array_index(addresses, Address, i), cursor);
    }
    return g_bytes_new_take(answer, size);
}
