#include "bridge/proxy/relay.h"

typedef struct {
    Peer from;
    Stream *to;
    Mask *mask;
    uint64_t *bytes;
    Coro *opposite;
    gboolean ended;
} Direction;

/* FALSE if the source has failed. If the destination has, the opposite direction finds that out, once it has
 * passed on whatever came before. */
static gboolean pump(Direction *direction)
{
    uint8_t buffer[RELAY_BUFFER_BYTES];
    for (Binary part = direction->from.unread;; part.len = 0) {
        if (!part.len) {
            ssize_t count = stream_read(direction->from.stream, buffer, sizeof buffer, FOREVER);
            if (count < 0)
                return FALSE;
            part = (Binary){ count, buffer };
        }
        *direction->bytes += part.len;
        Binary safe = mask_stream(direction->mask, part, !part.len);
        if (!stream_write(direction->to, safe.data, safe.len))
            return TRUE;
        if (!part.len) {
            stream_finish(direction->to);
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

void relay(Guest *guest, Peer client, Peer server, Mask *mask)
{
    Direction outward = { client, server.stream, &(Mask){ .window = NULL }, &guest->usage.sent_bytes,
                          coro_self() };
    Coro *helper = coro_start(pump_outward, &outward);
    gboolean ok = pump(&(Direction){ server, client.stream, mask, &guest->usage.received_bytes });
    while (ok && !outward.ended && !coro_cancelled())
        coro_park(FOREVER);
    coro_stop(helper);
}
