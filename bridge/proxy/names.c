#include "bridge/proxy/names.h"

#include <netinet/in.h>

#include "bridge/guests/admissions.h"
#include "bridge/guests/journal.h"
#include "bridge/inspect/dns.h"
#include "bridge/net/resolver.h"
#include "ebpf/loader/layout.h"

#define LIMIT_QUERY_BYTES 1500
#define IDLE_MS 10000
#define LOOKUPS_PER_SECOND 500

typedef struct {
    struct sockaddr_in client;
    size_t size;
    uint8_t data[LIMIT_QUERY_BYTES];
} Datagram;

GArray *names_resolve(Guest *guest, const char *name, GError **error)
{
    pace_wait(&guest->lookups, LOOKUPS_PER_SECOND);
    g_autoptr(GArray) addresses = resolver_look_up(name, error);
    const char *refusal = NULL;
    for (guint i = addresses ? addresses->len : 0; i--;) {
        const char *why = reach_vet(&guest->bridge->reach, g_array_index(addresses, Address, i));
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
static GArray *admit(Guest *guest, const char *name, GError **error)
{
    g_autoptr(GArray) addresses = names_resolve(guest, name, error);
    if (!addresses || !coro_check(error))
        return NULL;
    for (guint i = 0; i < addresses->len; i++)
        if (!admissions_add(guest->admissions, guest->rules, name, g_array_index(addresses, Address, i),
                            error))
            return NULL;
    return g_steal_pointer(&addresses);
}

/* Answers a query. A question for anything but an IPv4 address gets an empty answer, so a client that also
 * asks for IPv6 goes on with IPv4 at once. */
static GBytes *answer(Guest *guest, const DnsQuery *query, size_t room_bytes)
{
    const char *name = query->name.text;
    g_autoptr(GError) error = NULL;
    g_autoptr(GArray) addresses = NULL;
    if (g_str_equal(name, BRIDGE_HOST)) {
        addresses = g_array_new(FALSE, FALSE, sizeof(Address));
        g_array_append_vals(addresses, &(Address){ NET_BRIDGE }, query->wants_address ? 1 : 0);
        return dns_answer(query, ns_r_noerror, addresses, room_bytes);
    }
    if (!query->is_host_name || !rules_allow_name(guest->rules, name, 0))
        error_set(&error, ERR_DENIED, "no rule allows the name");
    else if (query->wants_address)
        addresses = admit(guest, name, &error);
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
    journal_record(guest, &event);
    /* A denied name gets NXDOMAIN, because after any other failure a client would keep asking. */
    ns_rcode failure = event.denied || error_is(error, ERR_NOT_FOUND) ? ns_r_nxdomain : ns_r_servfail;
    return dns_answer(query, error ? failure : ns_r_noerror, addresses, room_bytes);
}

static void answer_datagram(Visit *visit, void *arg)
{
    g_autofree Datagram *datagram = arg;
    DnsQuery query;
    if (!dns_parse((Binary){ datagram->size, datagram->data }, &query))
        return;
    g_autoptr(GBytes) reply = answer(visit->guest, &query, NS_PACKETSZ);
    sendto(visit->guest->fds.list[GUEST_FD_DNS], g_bytes_get_data(reply, NULL), g_bytes_get_size(reply),
           MSG_DONTWAIT, (struct sockaddr *)&datagram->client, sizeof datagram->client);
}

void names_receive(Guest *guest)
{
    Datagram *datagram = g_new(Datagram, 1);
    ssize_t size =
        recvfrom(guest->fds.list[GUEST_FD_DNS], datagram->data, sizeof datagram->data, MSG_DONTWAIT,
                 (struct sockaddr *)&datagram->client, &(socklen_t){ sizeof datagram->client });
    datagram->size = size;
    if (size <= 0 || !visit_start(guest, NET_BRIDGE, PORT_DNS, answer_datagram, datagram))
        g_free(datagram);
}

static gboolean read_exactly(Stream *client, void *data, size_t size)
{
    int64_t deadline = deadline_in(IDLE_MS);
    for (size_t done = 0; done < size;) {
        ssize_t count = stream_read(client, (char *)data + done, size - done, deadline);
        if (count <= 0)
            return FALSE;
        done += count;
    }
    return TRUE;
}

void names_serve(Visit *visit, Stream *client)
{
    uint8_t data[LIMIT_QUERY_BYTES];
    uint16_t length = 0;
    DnsQuery query;
    while (read_exactly(client, &length, sizeof length) && ntohs(length) <= sizeof data &&
           read_exactly(client, data, ntohs(length)) && dns_parse((Binary){ ntohs(length), data }, &query)) {
        g_autoptr(GByteArray) reply = g_bytes_unref_to_array(answer(visit->guest, &query, UINT16_MAX));
        length = htons(reply->len);
        g_byte_array_prepend(reply, (const guint8 *)&length, sizeof length);
        if (!stream_write(client, reply->data, reply->len))
            return;
    }
    stream_finish(client);
}
