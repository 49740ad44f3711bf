/* How a runner is shown. */
#pragma once
#include "cli/shell/client.h"
#include "common/base/json.h"

json_t *describe_resources(const Api__Resources *resources);

/* Makes a call that returns a runner, and prints that. */
gboolean call_and_show_runner(Cli *cli, const char *method, const void *request, GError **error);
