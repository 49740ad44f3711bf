/* The runner process, and its socket. What the process writes is kept until the agent releases it, so a new
 * agent goes on exactly where the old one stopped. */
#pragma once
#include "nodeagent/init/process/child.h"

/* Starts the runner process, drops the request and takes the connection over. A failure sets errno, and
 * leaves the connection. */
bool relay_start(Connection *connection, const Frame *run);
/* Drops the request and takes the connection over, for the present process. A failure is answered on the
 * connection, which is then left. */
bool relay_attach(Connection *connection, const Frame *request);

/* Does what can be done, and returns when to call again at the latest. */
int64_t relay_advance(void);
void relay_note_exit(pid_t pid, int wait_status);
Child *relay_child(void);
