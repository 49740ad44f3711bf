/* The runner process, and its socket. What the process writes is kept until the agent releases it, so a new
 * agent goes on exactly where the old one stopped. */
#pragma once
#include "nodeagent/init/process/child.h"

/* Both take the connection over, with the request dropped. On failure they leave it: the first sets errno,
 * and the second answers. */
bool relay_start(Connection *connection, const Frame *run);
bool relay_attach(Connection *connection, const Frame *request);

/* Does what can be done, and returns when to call again at the latest. */
int64_t relay_advance(void);
void relay_note_exit(pid_t pid, int wait_status);
Child *relay_child(void);
