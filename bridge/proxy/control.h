/* Serves the node agent's requests. The bridge outlives the agent, and the next agent takes it over. */
#pragma once
#include "bridge/sandboxes/sandbox.h"

/* Takes ownership of the listening socket. An agent compares `config_digest` with its own, to decide
 * whether to keep this bridge. */
gboolean control_start(Bridge *bridge, int listener, const char *config_digest, GError **error);
