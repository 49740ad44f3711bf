#include "bridge/proxy/exchange.h"

#include "bridge/proxy/upgrade.h"

#define STATUS_SWITCHING 101

typedef struct {
    Exchange *exchange;
    Coro *receiver, *sender;
    /* The bytes about to be written to the server, and to the client. */
    GString *outward, *inward;
    uint64_t request_bytes;
    gboolean is_sent;
    Mask *mask;
    Meter meter;
    gboolean is_metered;
} Transfer;

static gboolean source_fill(Source *source, int64_t deadline, GError **error)
{
    ssize_t count = tcp_stream_read(source->peer.stream, source->buffer, SOURCE_BUFFER_BYTES, deadline);
    if (count < 0)
        return fail(error, ERR_UNAVAILABLE, "the connection was broken");
    source->peer.unread = (Binary){ count, source->buffer };
    return TRUE;
}

/* Parses more of the message. It reads from the connection only if no bytes are buffered. */
static gboolean source_advance(Source *source, int64_t deadline, GError **error)
{
    return (source->peer.unread.len || source_fill(source, deadline, error)) &&
           http_message_feed(&source->message, &source->peer.unread, error);
}

gboolean source_read_head(Source *source, int64_t deadline, GError **error)
{
    http_message_reset(&source->message);
    while (source->message.stage == HTTP_IN_HEAD)
        if (!source_advance(source, deadline, error))
            return FALSE;
    return TRUE;
}

static Binary take_body(HttpMessage *message)
{
    Binary body = { message->body->len, (uint8_t *)message->body->str };
    message->body->len = 0;
    return body;
}

static gboolean flush(TcpStream *stream, GString *out, uint64_t *bytes)
{
    gboolean ok = tcp_stream_write(stream, out->str, out->len);
    *bytes += out->len;
    g_string_truncate(out, 0);
    return ok;
}

/* ---- The request */

/* Parses more of the request into `outward`. The parser leaves the last byte of the head for the next
 * stage, so the first call never waits. */
static gboolean gather_request(Transfer *transfer, GError **error)
{
    HttpMessage *request = &transfer->exchange->client->message;
    if (!source_advance(transfer->exchange->client, FOREVER, error))
        return FALSE;
    transfer->request_bytes += request->body->len;
    http_message_write_body(request, take_body(request), transfer->outward);
    if (request->stage == HTTP_ENDED)
        http_message_write_end(request, transfer->outward);
    return TRUE;
}

/* Sends `outward`, and returns whether more of the request is to be sent. A failed write is not an error
 * here, because a server that stops reading may still have answered. */
static gboolean send_gathered(Transfer *transfer)
{
    const Exchange *exchange = transfer->exchange;
    gboolean ok =
        flush(exchange->server->peer.stream, transfer->outward, &exchange->sandbox->usage.sent_bytes);
    transfer->is_sent = ok && exchange->client->message.stage == HTTP_ENDED;
    return ok && !transfer->is_sent;
}

static void send_rest(void *arg)
{
    Transfer *transfer = arg;
    g_autoptr(GError) ignored = NULL;
    while (send_gathered(transfer)) {
        if (!gather_request(transfer, &ignored)) {
            if (!coro_cancelled())
                coro_cancel(transfer->receiver);
            return;
        }
    }
}

/* ---- The response */

static void mask_headers(const Mask *mask, const GArray *headers)
{
    for (guint i = 0; i < headers->len; i++) {
        const Header *header = &g_array_index(headers, Header, i);
        mask_text(mask, (char *)header->name);
        mask_text(mask, (char *)header->value);
    }
}

static gboolean is_compressed(const HttpMessage *response)
{
    const char *coding = http_message_header(response, "content-encoding");
    return coding && *coding && g_ascii_strcasecmp(coding, "identity") != 0 && !response->has_no_body;
}

static void begin_response(Transfer *transfer)
{
    const HttpMessage *response = &transfer->exchange->server->message;
    const char *type = http_message_header(response, "content-type");
    transfer->meter.is_stream = http_message_header_lists(response, "content-type", "text/event-stream");
    transfer->is_metered = transfer->exchange->route->injection_count &&
                           (transfer->meter.is_stream || (type && strstr(type, "json")));
    mask_text(transfer->mask, (char *)response->target);
    mask_headers(transfer->mask, response->headers);
    http_message_write_head(response, transfer->inward);
}

static void charge_tokens(Transfer *transfer)
{
    if (transfer->is_metered)
        route_charge(transfer->exchange->route, meter_finish(&transfer->meter, transfer->request_bytes));
    transfer->is_metered = FALSE;
}

static gboolean pass_body(Transfer *transfer, GError **error)
{
    Exchange *exchange = transfer->exchange;
    HttpMessage *response = &exchange->server->message;
    while (response->stage != HTTP_ENDED) {
        if (!source_advance(exchange->server, FOREVER, error))
            return FALSE;
        Binary part = take_body(response);
        if (transfer->is_metered)
            meter_feed(&transfer->meter, part);
        http_message_write_body(response, mask_stream(transfer->mask, part, response->stage == HTTP_ENDED),
                                transfer->inward);
        if (response->stage == HTTP_ENDED) {
            mask_headers(transfer->mask, response->trailers);
            http_message_write_end(response, transfer->inward);
            charge_tokens(transfer);
        }
        exchange->has_answered |= response->status >= 200 || response->status == STATUS_SWITCHING;
        if (!flush(exchange->client->peer.stream, transfer->inward, &exchange->sandbox->usage.received_bytes))
            return fail(error, ERR_CANCELLED, "the client has disconnected");
    }
    return TRUE;
}

static gboolean pass_responses(Transfer *transfer, GError **error)
{
    const Exchange *exchange = transfer->exchange;
    const HttpMessage *request = &exchange->client->message;
    HttpMessage *response = &exchange->server->message;
    for (gboolean is_final = FALSE; !is_final;) {
        response->has_no_body = g_str_equal(request->method, "HEAD");
        if (!source_read_head(exchange->server, FOREVER, error))
            return FALSE;
        if (response->status == STATUS_SWITCHING && !(request->is_upgrade && transfer->is_sent))
            return fail(error, ERR_UNAVAILABLE, "it switches protocols, which the request did not ask for");
        is_final = response->status >= 200 || response->status == STATUS_SWITCHING;
        gboolean is_opaque = is_final && exchange->route->injection_count && is_compressed(response);
        if (is_opaque && exchange->route->has_budget)
            return fail(error, ERR_UNAVAILABLE, "it is compressed, unasked, so its tokens cannot be counted");
        if (is_final)
            exchange->answered(
                exchange->context, response->status,
                is_opaque ? "the response is compressed, unasked, so it is neither masked nor metered" : "");
        begin_response(transfer);
        if (!pass_body(transfer, error))
            return FALSE;
    }
    return TRUE;
}

static gboolean transfer_run(Transfer *transfer, GError **error)
{
    Exchange *exchange = transfer->exchange;
    const HttpMessage *request = &exchange->client->message, *response = &exchange->server->message;
    http_message_write_head(request, transfer->outward);
    if (!gather_request(transfer, error))
        return FALSE;
    exchange->sandbox->usage.requests++;
    /* The body is sent from a second coroutine, because a server may answer before it has read the whole
     * request, or stop reading until its answer is read. */
    if (request->stage == HTTP_ENDED)
        send_gathered(transfer);
    else
        transfer->sender = coro_start(send_rest, transfer);
    gboolean ok = pass_responses(transfer, error);
    g_clear_pointer(&transfer->sender, coro_stop);
    charge_tokens(transfer);
    if (!ok) {
        error_recode(error, ERR_UNAVAILABLE);
        return fail_in(error, "the response of %s: ", exchange->route->host.text);
    }
    route_end(exchange->route);
    if (response->status == STATUS_SWITCHING)
        upgrade_relay(exchange->route, exchange->client->peer, exchange->server->peer, transfer->mask,
                      http_message_header_lists(response, "upgrade", "websocket"));
    else
        exchange->is_reusable = transfer->is_sent && request->keeps_alive && response->keeps_alive;
    return TRUE;
}

gboolean exchange_run(Exchange *exchange, GError **error)
{
    g_autoptr(GString) outward = g_string_sized_new(1000);
    g_autoptr(GString) inward = g_string_sized_new(1000);
    g_autoptr(Mask) mask = mask_new(exchange->route->patterns);
    Transfer transfer = {
        .exchange = exchange, .receiver = coro_self(), .outward = outward, .inward = inward, .mask = mask
    };
    return transfer_run(&transfer, error);
}
