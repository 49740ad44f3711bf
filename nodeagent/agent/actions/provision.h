/* Brings onto this node what a runner needs: its code, its image and its disk. */
#pragma once
#include "nodeagent/agent/instance/instance.h"

/* Yields. `assignment` is a copy of the request's, and gets the image's settings, in the arena. A new disk
 * may be attached already. */
gboolean provision_all(Instance *instance, const Cluster__StartRunnerRequest *request,
                       Stored__Assignment *assignment, Arena *arena, GError **error);
