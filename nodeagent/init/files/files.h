/* Work on the sandbox's files. Each job is done by a child of init, as the user and within the runner's
 * limits, which has the connection to itself and may block. */
#pragma once
#include "nodeagent/init/core/connection.h"

/* Takes the connection over. On failure it leaves that, and sets errno. */
bool files_start(Connection *connection, const Frame *request);
