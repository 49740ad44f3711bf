/* Counts a model's tokens in an Anthropic-style or OpenAI-style reply, which is JSON or a stream of
 * events. It does not buffer the reply, and does no I/O. */
#pragma once
#include "common/base/message.h"

#define METER_WORD_BYTES 16
#define METER_USAGE_BYTES 4096

typedef struct {
    uint64_t input, output;
    uint64_t estimated; /* How many of the input and output tokens are estimates. */
} Tokens;

/* A zeroed Meter is ready for use. */
typedef struct {
    gboolean is_stream; /* The reply is server-sent events. Set this before the first part. */
    Tokens reported;
    uint64_t deltas; /* The number of deltas since the reply last reported its usage. */
    gboolean names_model;

    /* usage_depth is the depth of the "usage" object that is being read, or zero. */
    size_t depth, usage_depth;
    gboolean in_string, is_escaped, in_envelope, at_line_start;
    char word[METER_WORD_BYTES]; /* The start of the most recent JSON string. */
    size_t word_length;
    size_t usage_length;
    char *usage; /* A buffer of METER_USAGE_BYTES, allocated on first use. */
} Meter;

void meter_feed(Meter *meter, Binary part);
/* Returns the count, and zeroes the meter. A stream may have no final count, because it was cut or the
 * client asked for none. It then gets an estimate: one token for each delta, and one for every four bytes
 * of the request. */
Tokens meter_finish(Meter *meter, uint64_t request_bytes);
