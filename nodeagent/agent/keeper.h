/* Keeps an instance's sandbox and runner process alive, in a coroutine. While that runs it owns both, and the
 * volume. */
#pragma once
#include "nodeagent/agent/instance.h"

/* These yield. The first makes sure of the volume. */
gboolean keeper_attach(Instance *instance, GError **error);
/* Starts a new sandbox on it. Without a grant, it fetches one. */
gboolean keeper_launch(Instance *instance, const Cluster__Grant *grant, GError **error);
/* Has the eBPF programs and the bridge serve a sandbox that runs. A launch does that itself. */
gboolean keeper_connect(Instance *instance, GError **error);
/* Ends the sandbox, if there is one. */
gboolean keeper_kill(const Instance *instance, GError **error);

/* With `resume`, it goes on with the runner process that an earlier agent started. */
void keeper_start(Instance *instance, gboolean resume);
/* Both yield, and end no process. The first lets no new input in, thaws an idle sandbox, and gives the runner
 * process time to suspend. */
void keeper_suspend(Instance *instance);
void keeper_stop(Instance *instance);
