/* The template's services in a sandbox: they stop in good order before a hibernation, start again if that
 * fails, and are reported when they fail at every start. */
#pragma once
#include "nodeagent/agent/instance/instance.h"

/* Part of an instance. A zeroed one is ready for use, and needs no cleanup once its sandbox has ended. */
typedef struct {
    Lock stopping;
    Coro *watcher;
} Services;

/* Yields. Starts the services that the sandbox has never started, and those that services_stop() has stopped,
 * even under an earlier agent. Then it watches them, until they are stopped or the sandbox ends. */
void services_keep_running(Instance *instance);

/* Yields for up to the node's grace. Sends SIGTERM to every process of every service, waits for them to end,
 * and kills the rest. The caller must have thawed the sandbox and its disk, and must keep
 * services_keep_running() from being called meanwhile.
 *
 * Returns a printable line for each service that has had to be killed. On a node that keeps all sandboxes
 * frozen for lack of disk space, no service can be stopped, and those that run are returned. Never NULL. */
GPtrArray *services_stop(Instance *instance);
