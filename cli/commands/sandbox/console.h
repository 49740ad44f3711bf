/* Joins this process's stdio and signals to a command in a runner. */
#pragma once
#include "cli/shell/client.h"

/* The exit status when Torpor fails and not the command. `docker run` and `env` use the same. */
#define STATUS_TORPOR_FAILED 125

/* Makes the Exec call, and sets the CLI's exit status to the command's. With --interactive, stdin is
 * forwarded. */
gboolean console_run(Cli *cli, const Api__ExecRequest *first, GError **error);
