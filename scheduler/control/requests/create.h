/* Creates runners: from a template, as a fork, or from a disk that a node has set aside. Calls yield. */
#pragma once
#include "scheduler/state/runners/handle.h"

typedef struct {
    char *idempotency_key;
    char *node;            /* The node that the caller has named, or empty. */
    char *creator;         /* The id of the caller's token. Only an ephemeral runner needs it. */
    RunnerChangeFunc fill; /* Gives the new runner its settings, its owner and its first disk. */
    void *arg;
} CreateOptions;

/* Writes the runner, and waits until it has started. A repeated request returns the runner of the first. */
RunnerView *runner_create(RunnerHandle *handle, const CreateOptions *options, GError **error);
/* The `fill` for a runner of a template. `arg` is an Api__CreateRunnerInstanceRequest. */
gboolean runner_fill_from_template(RunnerChange *change, void *arg, GError **error);
/* Returns the runner that an earlier copy of the request has made, or NULL with no error if the name is free.
 * ERR_EXISTS if another runner has the name. */
RunnerView *runner_find_created(RunnerHandle *handle, const char *idempotency_key, GError **error);
