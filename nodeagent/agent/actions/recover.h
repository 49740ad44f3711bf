/* Takes over the instances that an earlier agent has left in the state folder. */
#pragma once
#include "nodeagent/agent/instance/instance.h"

/* Yields. Fills the node's table, and clears away what has no instance. Sandboxes are left running. */
gboolean instances_load(Node *node, GError **error);
/* Never yields. Resumes the instances that were found, once a scheduler has named the stale ones. */
void instances_resume(Node *node);
