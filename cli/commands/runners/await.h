/* Waiting for an input to end. */
#pragma once
#include "cli/shell/client.h"

typedef struct {
    char *name, *runner_id;
    uint64_t input, from_seq;
    gboolean print_output;
} AwaitedInput;

/* What an input's `done` event says. */
typedef struct {
    const char *status;
    const char *error; /* Empty unless the status is "failed". */
    int exit_status;
} InputOutcome;

/* Yields until the input has ended. Delays and restarts are reported on stderr meanwhile. Fails if the
 * runner cannot start. */
gboolean await_input(Cli *cli, const AwaitedInput *awaited, InputOutcome *outcome, GError **error);
