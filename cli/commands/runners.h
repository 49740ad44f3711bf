/* How a runner is shown. */
#pragma once
#include "cli/shell/client.h"
#include "common/base/json.h"

json_t *describe_resources(const Api__Resources *resources);

/* Makes a call that returns a runner, and prints that. */
gboolean call_and_show_runner(Cli *cli, const char *method, const void *request, GError **error);
/* Also finds a scheduler that answers, for a call that must not be repeated. */
Api__Runner *runner_fetch(Cli *cli, char *name, GError **error);
