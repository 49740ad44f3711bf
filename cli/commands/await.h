/* Waiting for an input to end. */
#pragma once
#include "cli/shell/client.h"

typedef struct {
    char *name, *runner_id;
    uint64_t input, from_seq;
    gboolean print_output;
} Awaited;

/* Returns the status in the input's `done` event, and sets *exit_status to what that has, or zero. What holds
 * it up meanwhile is reported on stderr. It fails if the runner cannot start. */
const char *await_input(Cli *cli, const Awaited *awaited, int *exit_status, GError **error);
