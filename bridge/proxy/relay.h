/* Copies bytes between two connections in both directions, without parsing them. */
#pragma once
#include "bridge/guests/guest.h"
#include "bridge/inspect/mask.h"
#include "bridge/net/stream.h"

typedef struct {
    Stream *stream;
    Binary unread; /* Bytes that were read from the stream and have not been consumed yet. */
} Peer;

/* Optional processing of the bytes from the server. Each field may be NULL. */
typedef struct {
    Mask *mask;
    void (*read)(void *context, Binary part); /* Sees each part before it is masked. May yield. */
    void *context;
} Tap;

/* Yields until both directions have ended, or one has failed. */
void relay(Visit *visit, Peer client, Peer server, Tap tap);
