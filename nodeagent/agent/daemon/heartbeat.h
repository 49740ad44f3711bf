/* Keeps the node's lease. Every runner is frozen before the lease can run out. When it is renewed, only the
 * runners whose epochs are still current are thawed. */
#pragma once
#include "nodeagent/agent/node/node.h"

/* Goes on for the life of the process. `address` is where schedulers reach this node. */
void heartbeat_start(Node *node, const char *address);
