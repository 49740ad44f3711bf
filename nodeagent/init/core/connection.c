#include "nodeagent/init/core/connection.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "nodeagent/init/core/events.h"

#define REFUSAL_BYTES 1024

bool connection_transfer(Connection *connection)
{
    Frame frame;
    bool wrote = buffer_flush(&connection->out, connection->fd);
    return (!connection_peek(connection, &frame) &&
            buffer_fill(&connection->in, &connection->fd, CHUNK_BYTES)) ||
           wrote;
}

bool connection_peek(const Connection *connection, Frame *frame)
{
    WireHeader header;
    if (connection->in.size < sizeof header)
        return false;
    char *front = connection->in.data + connection->in.start;
    memcpy(&header, front, sizeof header);
    *frame = (Frame){ .type = header.type, .body = front + sizeof header, .size = header.size };
    return connection->in.size - sizeof header >= header.size;
}

void connection_drop(Connection *connection, const Frame *frame)
{
    buffer_drop(&connection->in, sizeof(WireHeader) + frame->size);
}

void connection_send(Connection *connection, WireType type, const void *first, size_t first_size,
                     const void *second, size_t second_size)
{
    buffer_append(&connection->out, &(WireHeader){ type, first_size + second_size }, sizeof(WireHeader));
    buffer_append(&connection->out, first, first_size);
    buffer_append(&connection->out, second, second_size);
}

void connection_refuse(Connection *connection, int cause, const char *format, ...)
{
    char text[REFUSAL_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    connection_send(connection, WIRE_REFUSED, &(int32_t){ cause }, sizeof(int32_t), text, strlen(text));
}

void connection_move(Connection *to, Connection *from, const Frame *request, bool *due)
{
    connection_drop(from, request);
    connection_close(to);
    *to = *from;
    *from = (Connection){ .fd = -1 };
    if (to->fd >= 0)
        events_watch(to->fd, due);
    *due = true;
}

bool connection_has_room(const Connection *connection)
{
    return connection->out.size < CHUNK_BYTES;
}

void connection_close(Connection *connection)
{
    events_close(&connection->fd);
    buffer_clear(&connection->in);
    buffer_clear(&connection->out);
}
