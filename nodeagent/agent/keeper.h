/* Keeps an instance's sandbox and runner process alive, in a coroutine. While that runs it owns both, and the
 * volume. */
#pragma once
#include "nodeagent/agent/instance.h"

/* Both yield. The first makes sure of the volume; the second also starts a new sandbox on it. */
gboolean keeper_attach(Instance *instance, GError **error);
gboolean keeper_launch(Instance *instance, GError **error);

/* With `resume`, it goes on with the runner process that an earlier agent started. */
void keeper_start(Instance *instance, gboolean resume);
/* Both yield, and leave all processes as they are. The first gives the runner process time to suspend. */
void keeper_suspend(Instance *instance);
void keeper_stop(Instance *instance);
