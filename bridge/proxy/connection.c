#include "bridge/proxy/connection.h"

#include <netinet/in.h>

#include "bridge/guests/journal.h"
#include "bridge/inspect/sniff.h"
#include "bridge/net/tls.h"
#include "bridge/proxy/names.h"
#include "bridge/proxy/relay.h"
#include "bridge/proxy/web.h"
#include "common/base/file.h"
#include "ebpf/loader/layout.h"

/* How long a client has to name its host. The first timeout applies when a rule needs the name. The second
 * applies when a range allows the address anyway, and the name is only for the audit log. */
#define NAME_PATIENCE_MS 60000
#define RANGE_PATIENCE_MS 200
/* If the client is silent for this long, the protocol may be one in which the server speaks first. */
#define FIRST_WORD_MS 20

typedef struct {
    Visit *visit;
    Stream *client, *server;
    gboolean is_in_range; /* A rule allows the address, whatever its name. */
} Connection;

typedef struct {
    Stream *stream;
    Cond *spoke;
} Watch;

static void record(const Visit *visit, char *protocol, gboolean denied, const char *reason)
{
    HostName target = visit_target(visit);
    AddressText address = address_text(visit->address);
    Api__AuditEvent event = API__AUDIT_EVENT__INIT;
    event.kind = API__AUDIT_KIND__AUDIT_KIND_BRIDGE;
    event.denied = denied;
    event.target = target.text;
    event.reason = reason ? (char *)reason : "";
    event.address = address.text;
    event.port = visit->port;
    event.protocol = protocol;
    journal_record(visit->guest, &event);
}

static gboolean check(const Visit *visit, char *protocol, const char *refusal)
{
    if (refusal)
        record(visit, protocol, TRUE, refusal);
    return !refusal;
}

static gboolean dial(Connection *connection, char *protocol)
{
    const Visit *visit = connection->visit;
    g_autoptr(GError) error = NULL;
    if (!connection->server && !(connection->server = stream_dial(visit->address, visit->port, &error)))
        record(visit, protocol, FALSE, error->message);
    return !error;
}

static void pass_through(Connection *connection, char *protocol)
{
    if (!dial(connection, protocol))
        return;
    record(connection->visit, protocol, FALSE, NULL);
    relay(connection->visit, (Peer){ connection->client }, (Peer){ connection->server }, (Tap){ NULL });
}

static void watch(void *arg)
{
    const Watch *watched = arg;
    char byte = 0;
    stream_peek(watched->stream, &byte, 1, 0, FOREVER);
    cond_broadcast(watched->spoke);
}

/* Waits until either side sends something. TLS and HTTP servers never speak first, so a server that does
 * has no virtual hosts, and there is no name to check. */
static gboolean server_speaks_first(const Connection *connection)
{
    Cond spoke = { 0 };
    Watch watches[] = { { connection->client, &spoke }, { connection->server, &spoke } };
    Coro *watchers[] = { coro_start(watch, &watches[0]), coro_start(watch, &watches[1]) };
    cond_wait(&spoke, FOREVER);
    coro_stop(watchers[0]);
    coro_stop(watchers[1]);
    return !stream_has_stirred(connection->client);
}

static Speaks listen_to_client(const Connection *connection, size_t *heard)
{
    uint8_t start[SNIFF_BYTES];
    int64_t deadline = deadline_in(connection->is_in_range ? RANGE_PATIENCE_MS : NAME_PATIENCE_MS);
    Speaks speaks = SPEAKS_UNDECIDED;
    /* Each round parses all the bytes again, so the number of rounds is limited. */
    for (int round = 0; speaks == SPEAKS_UNDECIDED && *heard < sizeof start && round < 256; round++) {
        ssize_t count = stream_peek(connection->client, start, sizeof start, *heard, deadline);
        if (count <= 0)
            break;
        *heard = count;
        speaks = sniff((Binary){ count, start }, &connection->visit->name);
    }
    return speaks;
}

/* When a rule allows the address itself, the bridge parses HTTP only for the audit log. So it relays
 * unparsed what it would otherwise refuse: HTTP/2, a request to a proxy, or an unknown method. */
static gboolean is_ordinary_http(const Connection *connection)
{
    uint8_t start[SNIFF_BYTES];
    ssize_t count = stream_peek(connection->client, start, sizeof start, 0, FOREVER);
    g_auto(HttpMessage) request;
    http_init(&request, HTTP_REQUEST);
    HostName host;
    return count > 0 && http_feed(&request, &(Binary){ count, start }, NULL) &&
           (request.stage == HTTP_IN_HEAD || route_read_host(&request, &host, NULL));
}

static void serve_tls(Connection *connection)
{
    Visit *visit = connection->visit;
    Guest *guest = visit->guest;
    if (!*visit->name.text) /* A client sends no SNI when its URL has an IP address. */
        g_strlcpy(visit->name.text, address_text(visit->address).text, sizeof visit->name.text);
    if (!check(visit, "tls", visit_refusal(visit)))
        return;
    g_autoptr(GError) error = NULL;
    if (!route_has_credential(guest, visit->name.text, visit->port)) {
        pass_through(connection, "tls");
    } else if (tls_accept(guest->bridge->tls, connection->client, visit->name.text, &error)) {
        g_clear_pointer(&connection->server, stream_free);
        web_serve(visit, connection->client, ENTRANCE_TRANSPARENT);
    } else {
        g_prefix_error(&error, "the client has not accepted the bridge's TLS: ");
        record(visit, "tls", FALSE, error->message);
    }
}

static void serve_outward(Connection *connection)
{
    Visit *visit = connection->visit;
    gboolean needs_name = !connection->is_in_range && (visit->port == PORT_HTTP || visit->port == PORT_HTTPS);
    char byte = 0;
    if (!check(visit, "tcp", visit_refusal(visit)))
        return;
    if (!needs_name && stream_peek(connection->client, &byte, 1, 0, deadline_in(FIRST_WORD_MS)) < 0) {
        if (!dial(connection, "tcp"))
            return;
        if (server_speaks_first(connection)) {
            pass_through(connection, "tcp");
            return;
        }
    }
    size_t heard = 0;
    Speaks speaks = listen_to_client(connection, &heard);
    if (speaks == SPEAKS_TLS) {
        serve_tls(connection);
    } else if (speaks == SPEAKS_HTTP && (!connection->is_in_range || is_ordinary_http(connection))) {
        g_clear_pointer(&connection->server, stream_free);
        web_serve(visit, connection->client, ENTRANCE_PLAIN);
    } else if (connection->is_in_range || (!needs_name && (speaks == SPEAKS_OTHER || !heard))) {
        pass_through(connection, "tcp");
    } else if (heard) {
        check(visit, "tcp", "the client names no host, in TLS or HTTP; allow the address itself for that");
    }
}

static void serve(Visit *visit, void *client)
{
    Connection connection = { visit, client, NULL,
                              rules_allow_address(visit->guest->rules, visit->address, visit->port) };
    if (visit->address != NET_BRIDGE)
        serve_outward(&connection);
    else if (visit->port == PORT_DNS)
        names_serve(visit, client);
    else if (visit->port == PORT_HTTP)
        web_serve(visit, client, ENTRANCE_EXPLICIT);
    g_clear_pointer(&connection.server, stream_free);
    stream_free(client);
    check(visit, "tcp", visit->cut);
}

/* The kernel steers the connection without rewriting it, so its local address is the destination that the
 * client asked for. */
void connection_accept(Guest *guest)
{
    auto_fd socket = accept4(guest->fds.list[GUEST_FD_LISTENER], NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    struct sockaddr_in wanted = { 0 };
    if (socket < 0 || getsockname(socket, (struct sockaddr *)&wanted, &(socklen_t){ sizeof wanted }) < 0)
        return;
    Stream *client = stream_new(g_steal_fd(&socket));
    if (!visit_start(guest, ntohl(wanted.sin_addr.s_addr), ntohs(wanted.sin_port), serve, client))
        stream_free(client);
}
