#include "bridge/proxy/connection.h"

#include <netinet/in.h>

#include "bridge/inspect/sniff.h"
#include "bridge/net/tls.h"
#include "bridge/proxy/dns_server.h"
#include "bridge/proxy/http_proxy.h"
#include "bridge/proxy/relay.h"
#include "bridge/sandboxes/audit_recorder.h"
#include "common/base/file.h"
#include "ebpf/loader/layout.h"

/* How long a client has to name its host. The first timeout applies when a rule needs the name. The second
 * applies when a range allows the address anyway, and the name is only for the audit log. */
#define NAME_REQUIRED_TIMEOUT_MS 60000
#define NAME_OPTIONAL_TIMEOUT_MS 200
/* If the client is silent for this long, the protocol may be one in which the server speaks first. */
#define CLIENT_FIRST_BYTE_MS 20

typedef struct {
    Flow *flow;
    TcpStream *client, *server;
    gboolean is_in_range; /* A rule allows the address, whatever its name. */
} Connection;

typedef struct {
    TcpStream *stream;
    Cond *spoke;
} Watch;

static void record(const Flow *flow, char *protocol, gboolean denied, const char *reason)
{
    HostName target = flow_target(flow);
    AddressText address = address_text(flow->address);
    Api__AuditEvent event = API__AUDIT_EVENT__INIT;
    event.kind = API__AUDIT_KIND__AUDIT_KIND_BRIDGE;
    event.denied = denied;
    event.target = target.text;
    event.reason = reason ? (char *)reason : "";
    event.address = address.text;
    event.port = flow->port;
    event.protocol = protocol;
    audit_recorder_add(flow->sandbox, &event);
}

/* Records the refusal if there is one, and returns whether the flow may go on. */
static gboolean check(const Flow *flow, char *protocol, const char *refusal)
{
    if (refusal)
        record(flow, protocol, TRUE, refusal);
    return !refusal;
}

static gboolean dial(Connection *connection, char *protocol)
{
    const Flow *flow = connection->flow;
    g_autoptr(GError) error = NULL;
    if (!connection->server && !(connection->server = tcp_stream_dial(flow->address, flow->port, &error)))
        record(flow, protocol, FALSE, error->message);
    return !error;
}

static void pass_through(Connection *connection, char *protocol)
{
    if (!dial(connection, protocol))
        return;
    record(connection->flow, protocol, FALSE, NULL);
    relay(connection->flow, (Endpoint){ .stream = connection->client },
          (Endpoint){ .stream = connection->server }, (Tap){ NULL });
}

static void watch(void *arg)
{
    const Watch *watched = arg;
    char byte = 0;
    tcp_stream_peek(watched->stream, &byte, 1, 0, FOREVER);
    cond_broadcast(watched->spoke);
}

/* Waits until either side sends something. TLS and HTTP servers never speak first, so a server that does
 * has no virtual hosts, and there is no name to check. */
static gboolean server_speaks_first(const Connection *connection)
{
    Cond spoke = { 0 };
    Watch watches[] = { { .stream = connection->client, .spoke = &spoke },
                        { .stream = connection->server, .spoke = &spoke } };
    Coro *watchers[] = { coro_start(watch, &watches[0]), coro_start(watch, &watches[1]) };
    cond_wait(&spoke, FOREVER);
    coro_stop(watchers[0]);
    coro_stop(watchers[1]);
    return !tcp_stream_is_readable(connection->client);
}

static SniffedProtocol sniff_client(const Connection *connection, size_t *peeked_bytes)
{
    uint8_t start[SNIFF_BYTES];
    int64_t deadline =
        deadline_in(connection->is_in_range ? NAME_OPTIONAL_TIMEOUT_MS : NAME_REQUIRED_TIMEOUT_MS);
    SniffedProtocol protocol = SNIFFED_UNDECIDED;
    /* Each round parses all the bytes again, so the number of rounds is limited. */
    for (int round = 0; protocol == SNIFFED_UNDECIDED && *peeked_bytes < sizeof start && round < 256;
         round++) {
        ssize_t count = tcp_stream_peek(connection->client, start, sizeof start, *peeked_bytes, deadline);
        if (count <= 0)
            break;
        *peeked_bytes = count;
        protocol = sniff_protocol((Binary){ count, start }, &connection->flow->name);
    }
    return protocol;
}

/* When a rule allows the address itself, the bridge parses HTTP only for the audit log. So it relays
 * unparsed what it would otherwise refuse: HTTP/2, a request to a proxy, or an unknown method. */
static gboolean is_ordinary_http(const Connection *connection)
{
    uint8_t start[SNIFF_BYTES];
    ssize_t count = tcp_stream_peek(connection->client, start, sizeof start, 0, FOREVER);
    g_auto(HttpMessage) request;
    http_message_init(&request, HTTP_REQUEST);
    HostName host;
    g_autoptr(GError) ignored = NULL;
    return count > 0 && http_message_feed(&request, &(Binary){ count, start }, &ignored) &&
           (request.stage == HTTP_IN_HEAD || route_read_host(&request, &host, &ignored));
}

static void serve_tls(Connection *connection)
{
    Flow *flow = connection->flow;
    BridgeSandbox *sandbox = flow->sandbox;
    if (!*flow->name.text) /* A client sends no SNI when its URL has an IP address. */
        g_strlcpy(flow->name.text, address_text(flow->address).text, sizeof flow->name.text);
    if (!check(flow, "tls", flow_refusal(flow)))
        return;
    g_autoptr(GError) error = NULL;
    if (!route_has_credential(sandbox, flow->name.text, flow->port)) {
        pass_through(connection, "tls");
    } else if (tls_accept(sandbox->bridge->tls, connection->client, flow->name.text, &error)) {
        g_clear_pointer(&connection->server, tcp_stream_free);
        http_proxy_serve(flow, connection->client, PROXY_MODE_TRANSPARENT);
    } else {
        g_prefix_error(&error, "the client has not accepted the bridge's TLS: ");
        record(flow, "tls", FALSE, error->message);
    }
}

static void serve_outward(Connection *connection)
{
    Flow *flow = connection->flow;
    gboolean needs_name = !connection->is_in_range && (flow->port == PORT_HTTP || flow->port == PORT_HTTPS);
    char byte = 0;
    if (!check(flow, "tcp", flow_refusal(flow)))
        return;
    if (!needs_name &&
        tcp_stream_peek(connection->client, &byte, 1, 0, deadline_in(CLIENT_FIRST_BYTE_MS)) < 0) {
        if (!dial(connection, "tcp"))
            return;
        if (server_speaks_first(connection)) {
            pass_through(connection, "tcp");
            return;
        }
    }
    size_t peeked_bytes = 0;
    SniffedProtocol protocol = sniff_client(connection, &peeked_bytes);
    if (protocol == SNIFFED_TLS) {
        serve_tls(connection);
    } else if (protocol == SNIFFED_HTTP && (!connection->is_in_range || is_ordinary_http(connection))) {
        g_clear_pointer(&connection->server, tcp_stream_free);
        http_proxy_serve(flow, connection->client, PROXY_MODE_PLAIN);
    } else if (connection->is_in_range || (!needs_name && (protocol == SNIFFED_OTHER || !peeked_bytes))) {
        pass_through(connection, "tcp");
    } else if (peeked_bytes) {
        check(flow, "tcp", "the client names no host, in TLS or HTTP; allow the address itself for that");
    }
}

static void serve(Flow *flow, void *client)
{
    Connection connection = { .flow = flow,
                              .client = client,
                              .server = NULL,
                              .is_in_range =
                                  rules_allow_address(flow->sandbox->rules, flow->address, flow->port) };
    if (flow->address != NET_BRIDGE)
        serve_outward(&connection);
    else if (flow->port == PORT_DNS)
        dns_server_serve_tcp(flow, client);
    else if (flow->port == PORT_HTTP)
        http_proxy_serve(flow, client, PROXY_MODE_EXPLICIT);
    g_clear_pointer(&connection.server, tcp_stream_free);
    tcp_stream_free(client);
    check(flow, "tcp", flow->cut_reason);
}

/* The kernel steers the connection without rewriting it, so its local address is the destination that the
 * client asked for. */
void connection_accept(BridgeSandbox *sandbox)
{
    auto_fd socket =
        accept4(sandbox->fds.list[SANDBOX_FD_LISTENER], NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    struct sockaddr_in wanted = { 0 };
    if (socket < 0 || getsockname(socket, (struct sockaddr *)&wanted, &(socklen_t){ sizeof wanted }) < 0)
        return;
    TcpStream *client = tcp_stream_new(g_steal_fd(&socket));
    if (!flow_start(sandbox, ntohl(wanted.sin_addr.s_addr), ntohs(wanted.sin_port), serve, client))
        tcp_stream_free(client);
}
