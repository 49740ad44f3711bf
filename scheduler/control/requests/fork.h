/* Creates a runner from a snapshot of another, whose log it shares up to that snapshot. */
#pragma once
#include "scheduler/state/runners/handle.h"

/* Yields until the new runner, which gets the name of `handle`, has started. Returns the new runner. */
RunnerView *runner_fork(RunnerHandle *parent, RunnerHandle *handle, const Api__ForkRunnerRequest *request,
                        GError **error);
