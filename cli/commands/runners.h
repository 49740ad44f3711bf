/* How a runner is shown. */
#pragma once
#include "cli/shell/client.h"

/* Makes a call that returns a runner, and prints that. */
gboolean call_and_show_runner(Cli *cli, const char *method, const void *request, GError **error);
