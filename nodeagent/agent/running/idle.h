/* Watches a running instance. It stores the disk from time to time, freezes the sandbox when that is idle,
 * and later asks for its hibernation. The node freezes and thaws by itself, and only reports that to the
 * schedulers. */
#pragma once
#include "nodeagent/agent/instance/instance.h"

/* Never yields. `has_run_before` means that the sandbox may have commands, and the schedulers an older
 * report. */
void idle_start(Instance *instance, gboolean has_run_before);
/* Yields. Afterwards the sandbox is no longer frozen for being idle. */
void idle_stop(Instance *instance);
