#include "bridge/proxy/relay.h"

#define BUFFER_BYTES ((size_t)64 * 1024)
/* When the client stops reading, what it has already sent gets this long to reach the server. */
#define DRAIN_CLIENT_MS 30000
/* The relay cannot tell a pending request from an idle keep-alive connection. So a connection counts as
 * waiting for its server until it has been silent for this long. */
#define SILENCE_MS (600 * 1000L)

typedef struct {
    Flow *flow;
    Endpoint from;
    TcpStream *to;
    Tap tap;
    uint64_t *bytes;
    Coro *opposite;
    gboolean ended, is_refused;
} Direction;

/* Copies one direction to its end. Returns FALSE if the source has failed. If the destination fails, the
 * opposite direction notices that, after passing on what it has already received. */
static gboolean pump(Direction *direction)
{
    uint8_t buffer[BUFFER_BYTES];
    for (Binary part = direction->from.unread;; part.len = 0) {
        if (!part.len) {
            ssize_t count = tcp_stream_read(direction->from.stream, buffer, sizeof buffer, FOREVER);
            if (count < 0)
                return FALSE;
            part = (Binary){ count, buffer };
        }
        *direction->bytes += part.len;
        if (direction->flow->waits_until)
            direction->flow->waits_until = deadline_in(SILENCE_MS);
        else
            direction->flow->sandbox->active_at = g_get_monotonic_time();
        const Tap *tap = &direction->tap;
        if (tap->read)
            tap->read(tap->context, part);
        Binary safe = tap->mask ? mask_stream(tap->mask, part, !part.len) : part;
        if ((direction->is_refused = !tcp_stream_write(direction->to, safe.data, safe.len)))
            return TRUE;
        if (!part.len) {
            tcp_stream_finish(direction->to);
            return TRUE;
        }
    }
}

static void pump_outward(void *arg)
{
    Direction *direction = arg;
    if (!pump(direction) && !coro_cancelled())
        coro_cancel(direction->opposite);
    direction->ended = TRUE;
    coro_wake(direction->opposite);
}

void relay(Flow *flow, Endpoint client, Endpoint server, Tap tap)
{
    Api__Usage *usage = &flow->sandbox->usage;
    Direction outward = { .flow = flow,
                          .from = client,
                          .to = server.stream,
                          .tap = { NULL },
                          .bytes = &usage->sent_bytes,
                          .opposite = coro_self() };
    Direction inward = {
        .flow = flow, .from = server, .to = client.stream, .tap = tap, .bytes = &usage->received_bytes
    };
    flow->waits_until = deadline_in(SILENCE_MS);
    g_autoptr(Coro) helper = coro_start(pump_outward, &outward);
    if (!pump(&inward))
        return;
    flow_end_wait(flow);
    int64_t deadline = inward.is_refused ? deadline_in(DRAIN_CLIENT_MS) : FOREVER;
    while (!outward.ended && !coro_cancelled() && !deadline_passed(deadline))
        coro_park(deadline);
}
