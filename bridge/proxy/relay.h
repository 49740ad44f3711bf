/* Passes bytes both ways, unread. */
#pragma once
#include "bridge/guests/guest.h"
#include "bridge/inspect/mask.h"
#include "bridge/net/stream.h"

typedef struct {
    Stream *stream;
    Binary unread; /* What has come from it already. */
} Peer;

/* What is done with the server's bytes on their way. Each part may be NULL. */
typedef struct {
    Mask *mask;
    void (*read)(void *context, Binary part); /* May yield. */
    void *context;
} Tap;

/* Yields until both directions have ended, or one has failed. */
void relay(Visit *visit, Peer client, Peer server, Tap tap);
