/* Keeps the host's disk from filling, since a write that fails under a sparse image stops its file system.
 * Near the floor, the runners that keep growing are frozen and the others go on. At half of the floor, all
 * are frozen. */
#pragma once
#include "nodeagent/agent/node/node.h"

/* Goes on for the life of the process. */
void floor_start(Node *node);
