#include "bridge/proxy/dns_server.h"

#include <netinet/in.h>

#include "bridge/inspect/dns.h"
#include "bridge/net/resolver.h"
#include "bridge/sandboxes/allowed_addresses.h"
#include "bridge/sandboxes/audit_recorder.h"
#include "ebpf/loader/layout.h"

#define LIMIT_QUERY_BYTES 1500
#define IDLE_MS 10000
#define LOOKUP_RATE ((Rate){ .per_second = 500, .burst = 1000 })

typedef struct {
    struct sockaddr_in client;
    size_t size;
    uint8_t data[LIMIT_QUERY_BYTES];
} Datagram;

GArray *dns_server_resolve(BridgeSandbox *sandbox, const char *name, GError **error)
{
    int64_t wait_us = rate_limiter_reserve(&sandbox->lookups, LOOKUP_RATE, g_get_monotonic_time());
    if (wait_us)
        coro_sleep(wait_us / 1000);
    g_autoptr(GArray) addresses = resolver_look_up(name, error);
    const char *refusal = NULL;
    for (guint i = addresses ? addresses->len : 0; i--;) {
        const char *why =
            egress_policy_check_address(&sandbox->bridge->reach, g_array_index(addresses, Address, i));
        if (why)
            g_array_remove_index(addresses, i);
        refusal = why ? why : refusal;
    }
    if (!refusal || addresses->len)
        return g_steal_pointer(&addresses);
    error_set(error, ERR_DENIED, "%s", refusal);
    return NULL;
}

/* Resolves a name and adds its addresses to the kernel's map, so they are allowed before the client learns
 * them. */
static GArray *resolve_and_allow(BridgeSandbox *sandbox, const char *name, GError **error)
{
    g_autoptr(GArray) addresses = dns_server_resolve(sandbox, name, error);
    if (!addresses || !coro_check(error))
        return NULL;
    for (guint i = 0; i < addresses->len; i++)
        if (!allowed_addresses_add(sandbox->allowed, sandbox->rules, name,
                                   g_array_index(addresses, Address, i), error))
            return NULL;
    return g_steal_pointer(&addresses);
}

/* Answers a query. A question for anything but an IPv4 address gets an empty answer, so a client that also
 * asks for IPv6 goes on with IPv4 at once. */
static GBytes *answer(BridgeSandbox *sandbox, const DnsQuery *query, size_t room_bytes)
{
    const char *name = query->name.text;
    g_autoptr(GError) error = NULL;
    g_autoptr(GArray) addresses = NULL;
    if (g_str_equal(name, BRIDGE_HOST)) {
        addresses = g_array_new(FALSE, FALSE, sizeof(Address));
        g_array_append_vals(addresses, &(Address){ NET_BRIDGE }, query->wants_address ? 1 : 0);
        return dns_answer(query, ns_r_noerror, addresses, room_bytes);
    }
    if (!query->is_host_name || !rules_allow_name(sandbox->rules, name, 0))
        error_set(&error, ERR_DENIED, "no rule allows the name");
    else if (query->wants_address)
        addresses = resolve_and_allow(sandbox, name, &error);
    else
        return dns_answer(query, ns_r_noerror, NULL, room_bytes);

    AddressText first = addresses && addresses->len ? address_text(g_array_index(addresses, Address, 0))
                                                    : (AddressText){ "" };
    Api__AuditEvent event = API__AUDIT_EVENT__INIT;
    event.kind = API__AUDIT_KIND__AUDIT_KIND_DNS;
    event.denied = error_is(error, ERR_DENIED);
    event.target = (char *)name;
    event.address = first.text;
    event.reason = error ? error->message : "";
    audit_recorder_add(sandbox, &event);
    /* A denied name gets NXDOMAIN, because after any other failure a client would keep asking. */
    ns_rcode failure = event.denied || error_is(error, ERR_NOT_FOUND) ? ns_r_nxdomain : ns_r_servfail;
    return dns_answer(query, error ? failure : ns_r_noerror, addresses, room_bytes);
}

static void answer_datagram(Flow *flow, void *arg)
{
    g_autofree Datagram *datagram = arg;
    DnsQuery query;
    if (!dns_parse((Binary){ datagram->size, datagram->data }, &query))
        return;
    g_autoptr(GBytes) reply = answer(flow->sandbox, &query, NS_PACKETSZ);
    sendto(flow->sandbox->fds.list[SANDBOX_FD_DNS], g_bytes_get_data(reply, NULL), g_bytes_get_size(reply),
           MSG_DONTWAIT, (struct sockaddr *)&datagram->client, sizeof datagram->client);
}

void dns_server_receive(BridgeSandbox *sandbox)
{
    Datagram *datagram = g_new(Datagram, 1);
    ssize_t size =
        recvfrom(sandbox->fds.list[SANDBOX_FD_DNS], datagram->data, sizeof datagram->data, MSG_DONTWAIT,
                 (struct sockaddr *)&datagram->client, &(socklen_t){ sizeof datagram->client });
    datagram->size = size;
    if (size <= 0 || !flow_start(sandbox, NET_BRIDGE, PORT_DNS, answer_datagram, datagram))
        g_free(datagram);
}

static gboolean read_exactly(TcpStream *client, void *data, size_t size)
{
    int64_t deadline = deadline_in(IDLE_MS);
    for (size_t done = 0; done < size;) {
        ssize_t count = tcp_stream_read(client, (char *)data + done, size - done, deadline);
        if (count <= 0)
            return FALSE;
        done += count;
    }
    return TRUE;
}

void dns_server_serve_tcp(Flow *flow, TcpStream *client)
{
    uint8_t data[LIMIT_QUERY_BYTES];
    uint16_t length = 0;
    DnsQuery query;
    while (read_exactly(client, &length, sizeof length) && ntohs(length) <= sizeof data &&
           read_exactly(client, data, ntohs(length)) && dns_parse((Binary){ ntohs(length), data }, &query)) {
        g_autoptr(GByteArray) reply = g_bytes_unref_to_array(answer(flow->sandbox, &query, UINT16_MAX));
        length = htons(reply->len);
        g_byte_array_prepend(reply, (const guint8 *)&length, sizeof length);
        if (!tcp_stream_write(client, reply->data, reply->len))
            return;
    }
    tcp_stream_finish(client);
}
