#include "nodeagent/init/peer.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "nodeagent/init/events.h"

#define REFUSAL_BYTES 1024

bool peer_transfer(Peer *peer)
{
    Frame frame;
    bool wrote = buffer_flush(&peer->out, peer->fd);
    return (!peer_peek(peer, &frame) && buffer_fill(&peer->in, &peer->fd, CHUNK_BYTES)) || wrote;
}

bool peer_peek(const Peer *peer, Frame *frame)
{
    WireHeader header;
    if (peer->in.size < sizeof header)
        return false;
    char *front = peer->in.data + peer->in.start;
    memcpy(&header, front, sizeof header);
    *frame = (Frame){ header.type, front + sizeof header, header.size };
    return peer->in.size - sizeof header >= header.size;
}

void peer_drop(Peer *peer, const Frame *frame)
{
    buffer_drop(&peer->in, sizeof(WireHeader) + frame->size);
}

void peer_send(Peer *peer, WireType type, const void *first, size_t first_size, const void *second,
               size_t second_size)
{
    buffer_append(&peer->out, &(WireHeader){ type, first_size + second_size }, sizeof(WireHeader));
    buffer_append(&peer->out, first, first_size);
    buffer_append(&peer->out, second, second_size);
}

void peer_refuse(Peer *peer, int cause, const char *format, ...)
{
    char text[REFUSAL_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    peer_send(peer, WIRE_REFUSED, &(int32_t){ cause }, sizeof(int32_t), text, strlen(text));
}

void peer_move(Peer *to, Peer *from, const Frame *request, bool *due)
{
    peer_drop(from, request);
    peer_close(to);
    *to = *from;
    *from = (Peer){ .fd = -1 };
    if (to->fd >= 0)
        events_watch(to->fd, due);
    *due = true;
}

bool peer_has_room(const Peer *peer)
{
    return peer->out.size < CHUNK_BYTES;
}

void peer_close(Peer *peer)
{
    events_close(&peer->fd);
    buffer_clear(&peer->in);
    buffer_clear(&peer->out);
}
