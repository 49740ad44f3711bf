/* A connection that carries frames. Nothing here blocks. */
#pragma once
#include "nodeagent/init/core/buffer.h"
#include "nodeagent/wire/frames.h"

typedef struct {
    int fd; /* -1 once the agent has hung up. */
    Buffer in, out;
} Connection;

typedef struct {
    WireType type;
    char *body;
    size_t size;
} Frame;

/* Writes what is queued, and reads until one frame is whole. */
bool connection_transfer(Connection *connection);
/* The frame lasts until connection_drop(). */
bool connection_peek(const Connection *connection, Frame *frame);
void connection_drop(Connection *connection, const Frame *frame);
/* The body is the two parts, joined. */
void connection_send(Connection *connection, WireType type, const void *first, size_t first_size,
                     const void *second, size_t second_size);
/* `cause` is an errno. */
__attribute__((format(printf, 3, 4))) void connection_refuse(Connection *connection, int cause,
                                                             const char *format, ...);
/* Moves a connection to a new owner, with its request dropped. What `to` had is closed. */
void connection_move(Connection *to, Connection *from, const Frame *request, bool *due);
bool connection_has_room(const Connection *connection);
void connection_close(Connection *connection);
