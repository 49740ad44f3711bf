/* A connection that carries frames. Nothing here blocks. */
#pragma once
#include "nodeagent/init/buffer.h"
#include "nodeagent/wire/frames.h"

typedef struct {
    int fd; /* -1 once the agent has hung up. */
    Buffer in, out;
} Peer;

typedef struct {
    WireType type;
    char *body;
    size_t size;
} Frame;

/* Writes what is queued, and reads until one frame is whole. */
bool peer_transfer(Peer *peer);
/* The frame lasts until peer_drop(). */
bool peer_peek(const Peer *peer, Frame *frame);
void peer_drop(Peer *peer, const Frame *frame);
/* The body is the two parts, joined. */
void peer_send(Peer *peer, WireType type, const void *first, size_t first_size, const void *second,
               size_t second_size);
/* `cause` is an errno. */
__attribute__((format(printf, 3, 4))) void peer_refuse(Peer *peer, int cause, const char *format, ...);
/* Moves a connection to a new owner, with its request dropped. What `to` had is closed. */
void peer_move(Peer *to, Peer *from, const Frame *request, bool *due);
bool peer_has_room(const Peer *peer);
void peer_close(Peer *peer);
