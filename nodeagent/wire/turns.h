/* With `mode: per_input`, the runner process is a child of torpor-init that runs the command once for each
 * input. Its socket carries these frames, each after a WireHeader, in place of lines of JSON. */
#pragma once
#include "nodeagent/wire/frames.h"

#define TURN_MODE "per_input"
#define TURN_VARIABLE "TORPOR_INPUT"
/* Those of a payload, and of the events of a commit. */
#define TURN_OUTPUT_BYTES ((size_t)512 << 10)
#define TURN_OUTPUT_LINES 1024

typedef enum {
    /* To the process. */
    TURN_INPUT = 1, /* Its number as a uint64_t, and then its data. */
    TURN_CANCEL,
    TURN_SUSPEND,
    /* From it. */
    TURN_READY,
    TURN_OUTPUT, /* Lines, of which only the last may lack its newline. */
    TURN_END,    /* TurnEnd. */
    TURN_SUSPENDED,
} TurnType;

typedef struct {
    uint64_t input;
    uint64_t status; /* As a shell has it. */
} TurnEnd;
