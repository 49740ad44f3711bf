/* Does what the node agent asks. The bridge outlives an agent, and the next one takes it over. */
#pragma once
#include "bridge/guests/guest.h"

/* Takes the listening socket. `stamp` is what to tell an agent. */
gboolean control_start(Bridge *bridge, int listener, const char *stamp, GError **error);
