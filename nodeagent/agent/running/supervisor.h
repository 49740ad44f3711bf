/* Keeps an instance's sandbox and runner process alive, in a coroutine. While that coroutine runs, it owns
 * the sandbox, the process and the disk. */
#pragma once
#include "nodeagent/agent/instance/instance.h"

/* Never yields. With `resume`, it goes on with the runner process that an earlier agent started. */
void supervisor_start(Instance *instance, gboolean resume);
/* Yields. Lets no new input in, thaws an idle sandbox, gives the runner process time to suspend, and stops
 * supervising. It ends no process. */
void supervisor_suspend(Instance *instance);
/* Yields. Stops supervising at once. It ends no process. */
void supervisor_stop(Instance *instance);
