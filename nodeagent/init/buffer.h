/* Queues of bytes, and connections that carry frames. Nothing here blocks. A zeroed Buffer is empty. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#include "nodeagent/wire/frames.h"

#define CHUNK_BYTES ((size_t)64 * 1024)

typedef struct {
    char *data;
    size_t start, size, capacity;
} Buffer;

char *buffer_front(const Buffer *buffer);
void buffer_append(Buffer *buffer, const void *data, size_t size);
void buffer_drop(Buffer *buffer, size_t size);
void buffer_clear(Buffer *buffer);

/* Each returns whether anything happened. At the end of the input, the first closes *fd. */
bool buffer_fill(Buffer *buffer, int *fd, size_t limit);
/* What can never be written is dropped. */
bool buffer_flush(Buffer *buffer, int fd);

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
