/* Keeps the node's lease. Before that can run out, every runner is frozen; afterwards only those are thawed
 * whose epochs still stand. */
#pragma once
#include "nodeagent/agent/node/node.h"

/* Goes on for the life of the process. `address` is where schedulers reach this node. */
void heartbeat_start(Node *node, const char *address);
