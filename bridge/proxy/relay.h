/* Copies bytes between two connections in both directions, without parsing them. */
#pragma once
#include "bridge/inspect/mask.h"
#include "bridge/net/tcp_stream.h"
#include "bridge/sandboxes/flow.h"

typedef struct {
    TcpStream *stream;
    Binary unread; /* Bytes that were read from the stream and have not been consumed yet. */
} Endpoint;

/* Optional processing of the bytes from the server. Each field may be NULL. */
typedef struct {
    Mask *mask;
    void (*read)(void *context, Binary part); /* Sees each part before it is masked. May yield. */
    void *context;
} Tap;

/* Yields until both directions have ended, or one has failed. */
void relay(Flow *flow, Endpoint client, Endpoint server, Tap tap);
