/* The user's terminal, while a command in a runner has it. */
#pragma once
#include "torpor/v1/exec.pb-c.h"

/* Zeros if there is none. */
Api__TerminalSize terminal_size(void);
/* If stdin is a terminal, keys pass as they are until the next call. Returns whether it is. */
protobuf_c_boolean terminal_make_raw(void);
/* Must come before any exit. */
void terminal_restore(void);
