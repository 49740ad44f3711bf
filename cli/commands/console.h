/* Joins this process's stdio and signals to a command in a runner. */
#pragma once
#include "cli/shell/client.h"

/* As `docker run` and `env` have it. */
#define STATUS_TORPOR_FAILED 125

/* Makes the Exec call, and sets the status to exit with. stdin is passed on with the option --interactive. */
gboolean console_run(Cli *cli, const Api__ExecRequest *first, GError **error);
