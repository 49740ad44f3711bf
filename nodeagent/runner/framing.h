/* What a runner process is told and says: in the runner protocol, or in the frames of `mode: per_input`. */
#pragma once
#include "nodeagent/runner/protocol.h"

typedef struct {
    /* Takes the first unit of what the process has written. Returns its size, or zero if it is not whole or
     * is refused. */
    size_t (*take)(Binary written, Line *line, Arena *arena, GError **error);
    /* Each appends one message for the process. */
    void (*input)(GString *out, uint64_t input, Binary data);
    void (*cancel)(GString *out, uint64_t input);
    void (*suspend)(GString *out);
    /* Whether the process hears the other lines of the protocol too. */
    gboolean has_state;
} Framing;

const Framing *framing_of(const Api__Template *spec);
