/* Finds the messages in what a WebSocket server sends, without holding them. Pure. */
#pragma once
#include "common/base/message.h"

#define FRAME_HEAD_BYTES 14

/* A zeroed one is ready for use. */
typedef struct {
    uint8_t head[FRAME_HEAD_BYTES];
    size_t head_length;
    uint64_t left; /* Of the payload, once the head is whole. */
} Frames;

/* Takes at least a byte from the front of `input`. Returns the part of a message among those, which may be
 * empty, and sets whether the message ends with it. Control frames are skipped. */
Binary frames_read(Frames *frames, Binary *input, gboolean *ends_message);
