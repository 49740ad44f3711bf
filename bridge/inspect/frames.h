/* Finds the messages in the stream from a WebSocket server, without buffering them. No call does any I/O. */
#pragma once
#include "common/base/message.h"

#define FRAME_HEAD_BYTES 14

/* A zeroed Frames is ready for use. */
typedef struct {
    uint8_t head[FRAME_HEAD_BYTES];
    size_t head_length;
    uint64_t left; /* The payload bytes still to come, once the head is complete. */
} Frames;

/* Consumes at least one byte from the front of `input`. Returns the consumed bytes that belong to a
 * message, which may be none, and sets whether the message ends with them. Control frames are skipped. */
Binary frames_read(Frames *frames, Binary *input, gboolean *ends_message);
