#include "bridge/proxy/http_proxy.h"

#include "bridge/net/tls.h"
#include "bridge/proxy/dns_server.h"
#include "bridge/proxy/exchange.h"
#include "bridge/sandboxes/audit_recorder.h"
#include "common/base/json.h"
#include "common/base/text.h"

#define IDLE_MS (600 * 1000L)
#define LINGER_MS 5000
#define ADDRESSES_TO_TRY 3
#define AUDIT_PATH_BYTES 512

typedef struct {
    Flow *flow;
    ProxyMode mode;
    Source client, server;
    AddressText address;  /* The flow's destination, as text for audit events. */
    HostName server_host; /* The host that `server` is connected to. */
    uint16_t server_port;
    Route route;
    gboolean is_recorded;
} Session;

static void record(Session *session, unsigned status, gboolean denied, const char *reason)
{
    const Flow *flow = session->flow;
    const HttpMessage *request = &session->client.message;
    const Route *route = &session->route;
    gboolean has_head = request->stage != HTTP_IN_HEAD;
    HostName target = has_head ? route->host : flow_target(flow);
    g_autofree char *path =
        has_head ? text_printable(request->target, MIN(strcspn(request->target, "?"), AUDIT_PATH_BYTES))
                 : NULL;
    g_autoptr(GString) secrets = g_string_new(route->credential ? route->credential->secret : "");
    for (size_t i = 0; i < route->injection_count; i++) {
        const Api__Credential *credential = secret_lease_credential(route->injections[i].lease);
        if (credential != route->credential)
            g_string_append_printf(secrets, ",%s", credential->secret);
    }
    Api__AuditEvent event = API__AUDIT_EVENT__INIT;
    event.kind = API__AUDIT_KIND__AUDIT_KIND_BRIDGE;
    event.denied = denied;
    event.target = target.text;
    event.reason = (char *)reason;
    event.address = session->address.text;
    event.port = has_head ? route->port : flow->port;
    event.protocol = session->mode == PROXY_MODE_TRANSPARENT || route->credential ? "https" : "http";
    event.method = has_head ? (char *)request->method : "";
    event.path = path ? path : "";
    event.status = status;
    event.secret = secrets->str;
    session->is_recorded = TRUE;
    audit_recorder_add(flow->sandbox, &event);
}

static void on_answered(void *session, unsigned status, const char *remark)
{
    record(session, status, FALSE, remark);
}

static enum http_status status_of(const GError *error)
{
    switch (error_code(error)) {
    case ERR_INVALID:
        return HTTP_STATUS_BAD_REQUEST;
    case ERR_UNAUTHENTICATED:
        return HTTP_STATUS_UNAUTHORIZED;
    case ERR_DENIED:
    case ERR_NOT_FOUND:
    case ERR_ABORTED:
        return HTTP_STATUS_FORBIDDEN;
    case ERR_EXHAUSTED:
        return HTTP_STATUS_TOO_MANY_REQUESTS;
    default:
        return HTTP_STATUS_BAD_GATEWAY;
    }
}

/* Sends the client an error in the format of a model API, which such clients know how to show. They also
 * obey X-Should-Retry. */
static gboolean refuse(const Session *session, const GError *error)
{
    enum http_status status = status_of(error);
    g_autoptr(GString) body = g_string_new(NULL);
    json_append_line(body, json_pack("{ss s{ss so}}", "type", "error", "error", "type", "torpor_bridge",
                                     "message", json_sprintf("Torpor: %s", error->message)));
    g_autofree char *response =
        g_strdup_printf("HTTP/1.1 %d %s\r\nContent-Type: application/json\r\nContent-Length: "
                        "%zu\r\n%sConnection: close\r\n\r\n%s",
                        status, http_status_str(status), body->len,
                        status == HTTP_STATUS_BAD_GATEWAY ? "" : "X-Should-Retry: false\r\n", body->str);
    return tcp_stream_write(session->client.peer.stream, response, strlen(response));
}

static TcpStream *dial_by_name(BridgeSandbox *sandbox, const Route *route, GError **error)
{
    g_autoptr(GArray) addresses = dns_server_resolve(sandbox, route->host.text, error);
    if (error_is(*error, ERR_NOT_FOUND))
        error_recode(error, ERR_UNAVAILABLE);
    if (addresses && !addresses->len)
        error_set(error, ERR_UNAVAILABLE, "%s has no IPv4 address", route->host.text);
    TcpStream *server = NULL;
    for (guint i = 0; addresses && !server && i < MIN(addresses->len, ADDRESSES_TO_TRY); i++) {
        g_clear_error(error);
        server = tcp_stream_dial(g_array_index(addresses, Address, i), route->port, error);
    }
    return server;
}

static void hang_up(Source *server)
{
    if (server->peer.stream && server->message.stage == HTTP_ENDED)
        tcp_stream_finish(server->peer.stream);
    g_clear_pointer(&server->peer.stream, tcp_stream_free);
    server->peer.unread.len = 0;
}

static gboolean connect_to_server(Session *session, GError **error)
{
    const Flow *flow = session->flow;
    const Route *route = &session->route;
    Source *server = &session->server;
    if (server->peer.stream && !server->peer.unread.len && session->server_port == route->port &&
        g_str_equal(session->server_host.text, route->host.text) &&
        !tcp_stream_is_readable(server->peer.stream))
        return TRUE;
    hang_up(server);
    const Bridge *bridge = flow->sandbox->bridge;
    g_autoptr(TcpStream) stream = session->mode == PROXY_MODE_EXPLICIT
                                      ? dial_by_name(flow->sandbox, route, error)
                                      : tcp_stream_dial(flow->address, flow->port, error);
    if (!stream ||
        (session->mode != PROXY_MODE_PLAIN && !tls_connect(bridge->tls, stream, route->host.text, error)))
        return FALSE;
    tcp_stream_set_client(stream, session->client.peer.stream);
    server->peer.stream = g_steal_pointer(&stream);
    session->server_host = route->host;
    session->server_port = route->port;
    return TRUE;
}

typedef enum {
    NEXT_REQUEST,
    NEXT_CLOSE,
    NEXT_RESET
} Next;

static Next serve_request(Session *session)
{
    g_autoptr(GError) error = NULL;
    Exchange exchange = { .sandbox = session->flow->sandbox,
                          .client = &session->client,
                          .server = &session->server,
                          .route = &session->route,
                          .answered = on_answered,
                          .context = session };
    session->is_recorded = FALSE;
    flow_end_wait(session->flow);
    if (!source_read_head(&session->client, deadline_in(IDLE_MS), &error) && !error_is(error, ERR_INVALID))
        return NEXT_CLOSE;
    session->flow->waits_until = FOREVER;
    if (error) {
        g_prefix_error(&error, "the request is refused: ");
    } else if (route_request(&session->route, session->flow, session->mode, &session->client.message,
                             &error) &&
               connect_to_server(session, &error) && exchange_run(&exchange, &error)) {
        return exchange.is_reusable ? NEXT_REQUEST : NEXT_CLOSE;
    }
    if (!session->is_recorded)
        record(session, status_of(error), status_of(error) < HTTP_STATUS_INTERNAL_SERVER_ERROR,
               error->message);
    return !exchange.has_answered && refuse(session, error) ? NEXT_CLOSE : NEXT_RESET;
}

/* Reads and discards the client's remaining input. Closing with unread input would reset the connection,
 * and the client could lose the response. */
static void linger(const Source *client)
{
    tcp_stream_finish(client->peer.stream);
    for (int64_t deadline = deadline_in(LINGER_MS);
         !deadline_passed(deadline) &&
         tcp_stream_read(client->peer.stream, client->buffer, SOURCE_BUFFER_BYTES, deadline) > 0;)
        ;
}

void http_proxy_serve(Flow *flow, TcpStream *client, ProxyMode mode)
{
    /* The buffers are on the stack, where only the pages that are touched cost memory. */
    uint8_t request_buffer[SOURCE_BUFFER_BYTES], response_buffer[SOURCE_BUFFER_BYTES];
    Session session = { .flow = flow,
                        .mode = mode,
                        .client = { .peer = { .stream = client }, .buffer = request_buffer },
                        .server = { .buffer = response_buffer } };
    if (mode != PROXY_MODE_EXPLICIT)
        session.address = address_text(flow->address);
    http_message_init(&session.client.message, HTTP_REQUEST);
    http_message_init(&session.server.message, HTTP_RESPONSE);
    Next next = NEXT_REQUEST;
    while (next == NEXT_REQUEST) {
        next = serve_request(&session);
        route_clear(&session.route);
        flow->needs_own_rule = FALSE;
    }
    flow_end_wait(flow);
    if (next == NEXT_CLOSE && !coro_cancelled()) {
        hang_up(&session.server);
        linger(&session.client);
    }
    g_clear_pointer(&session.server.peer.stream, tcp_stream_free);
    http_message_clear(&session.client.message);
    http_message_clear(&session.server.message);
}
