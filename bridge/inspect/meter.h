/* Counts a model's tokens in an Anthropic-style or OpenAI-style reply, as JSON or as a stream of events,
 * without holding the reply. Pure. */
#pragma once
#include "common/base/message.h"

#define METER_WORD_BYTES 16
#define METER_USAGE_BYTES 4096

typedef struct {
    uint64_t input, output;
    uint64_t estimated; /* Part of the two. */
} Tokens;

/* A zeroed one is ready for use. */
typedef struct {
    gboolean is_stream; /* Of server-sent events. Set before the first part. */
    Tokens reported;
    uint64_t deltas; /* Since the last report. */
    gboolean names_model;

    size_t depth, usage_depth; /* The second is of the "usage" that is being read, or zero. */
    gboolean in_string, is_escaped, in_envelope, at_line_start;
    char word[METER_WORD_BYTES]; /* The start of the last string. */
    size_t word_length;
    size_t usage_length;
    char *usage; /* Of METER_USAGE_BYTES, once there is any. */
} Meter;

void meter_feed(Meter *meter, Binary part);
/* Leaves it zeroed. A stream that has no final count, because it was cut or none was asked for, gets an
 * estimate: a token for each delta, and one for every four bytes of the request. */
Tokens meter_finish(Meter *meter, uint64_t request_bytes);
