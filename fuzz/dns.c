/* DNS queries: the answer to one that is accepted fits a datagram, parses, and repeats the question. */
#include "bridge/inspect/dns.h"

#include "fuzz/fuzz.h"

/* More than a datagram holds. */
#define ADDRESSES 40

static ns_rr question_of(Binary packet, ns_msg *message)
{
    ns_rr question;
    gboolean parses = ns_initparse(packet.data, (int)packet.len, message) == 0 &&
                      ns_parserr(message, ns_s_qd, 0, &question) == 0;
    g_assert(parses);
    return question;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Binary packet = { size, (uint8_t *)data };
    DnsQuery query;
    if (!dns_parse(packet, &query))
        return 0;
    g_autoptr(GArray) addresses = g_array_new(FALSE, TRUE, sizeof(Address));
    g_array_set_size(addresses, size % ADDRESSES);
    g_autoptr(GBytes) answer = dns_answer(&query, ns_r_noerror, addresses, NS_PACKETSZ);
    g_assert(g_bytes_get_size(answer) <= NS_PACKETSZ);

    ns_msg asked, answered;
    ns_rr question = question_of(packet, &asked), echo = question_of(binary_from_bytes(answer), &answered);
    g_assert_cmpstr(echo.name, ==, question.name);
    g_assert(echo.type == question.type && ns_msg_id(answered) == ns_msg_id(asked));
    g_assert(ns_msg_getflag(answered, ns_f_tc) == (ns_msg_count(answered, ns_s_an) < addresses->len));
    g_assert(!query.is_host_name || g_ascii_strcasecmp(query.name.text, question.name) == 0);
    return 0;
}
