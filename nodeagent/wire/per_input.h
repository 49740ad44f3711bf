/* With `mode: per_input`, the runner process is a child of torpor-init that runs the command once for each
 * input. Its socket carries these frames, each after a WireHeader, in place of lines of JSON. */
#pragma once
#include "nodeagent/wire/frames.h"

#define PER_INPUT_MODE "per_input"
#define PER_INPUT_VARIABLE "TORPOR_INPUT"
/* These equal the limits on a payload, and on the events of one commit. */
#define PER_INPUT_OUTPUT_BYTES ((size_t)512 << 10)
#define PER_INPUT_OUTPUT_LINES 1024

typedef enum {
    /* To the process. */
    PER_INPUT_INPUT = 1, /* Its number as a uint64_t, and then its data. */
    PER_INPUT_CANCEL,
    PER_INPUT_SUSPEND,
    /* From it. */
    PER_INPUT_READY,
    PER_INPUT_OUTPUT, /* Lines, of which only the last may lack its newline. */
    PER_INPUT_END,    /* PerInputEnd. */
    PER_INPUT_SUSPENDED,
} PerInputType;

typedef struct {
    uint64_t input;
    uint64_t status; /* As a shell has it. */
} PerInputEnd;
