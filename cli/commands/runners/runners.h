/* What the commands that act on a runner have in common. */
#pragma once
#include "cli/shell/client.h"
#include "common/base/json.h"

json_t *describe_resources(const Api__Resources *resources);

/* Makes a call that returns a runner, and prints the runner. */
gboolean call_and_show_runner(Cli *cli, const char *method, const void *request, GError **error);
/* Gets a runner. This also finds a scheduler that answers, so it is called before a call that must not be
 * retried. */
Api__Runner *runner_fetch(Cli *cli, char *name, GError **error);

/* For a command that waits for a runner's work. */
#define DEADLINE_OPTION                                                                                      \
    {                                                                                                        \
        "deadline", "DURATION", "Wait this long for the runner's work; 10m, or with --force no time"         \
    }
#define WAIT_OPTIONS                                                                                         \
    DEADLINE_OPTION,                                                                                         \
    {                                                                                                        \
        "force", NULL, "At the deadline, interrupt the current input, and do not fail"                       \
    }
/* Reads the options in WAIT_OPTIONS. */
gboolean read_wait_options(const Cli *cli, protobuf_c_boolean *force, uint64_t *deadline_ms, GError **error);
