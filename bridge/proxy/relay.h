/* Passes bytes both ways, unread. */
#pragma once
#include "bridge/guests/guest.h"
#include "bridge/inspect/mask.h"
#include "bridge/net/stream.h"

#define RELAY_BUFFER_BYTES ((size_t)128 * 1024)

typedef struct {
    Stream *stream;
    Binary unread; /* What has come from it already. */
} Peer;

/* Yields until both directions have ended, or one has failed. `mask` is for what the server sends. */
void relay(Guest *guest, Peer client, Peer server, Mask *mask);
