/* Controls the user's terminal while a command in a runner uses it. */
#pragma once
#include "torpor/v1/exec.pb-c.h"

/* Returns zeros if there is no terminal. */
Api__TerminalSize terminal_size(void);
/* If stdin is a terminal, puts it in raw mode until terminal_restore(). Returns whether it is now in raw
 * mode. */
protobuf_c_boolean terminal_make_raw(void);
/* Leaves raw mode. It must be called before the process exits. */
void terminal_restore(void);
