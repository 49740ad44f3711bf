/* All commands of the sandbox, by id. */
#pragma once
#include <sys/types.h>

#include "nodeagent/init/core/connection.h"

/* Each answers a request. The first two may take the connection over, and then return true. */
bool commands_start(Connection *connection, const Frame *request);
bool commands_attach(Connection *connection, const Frame *request);
void commands_signal(Connection *connection, const Frame *request);
void commands_list(Connection *connection);
void commands_list_failures(Connection *connection);
/* Adds to the answer of WIRE_READ_OUTPUT how the last detached commands have ended. */
void commands_send_results(Connection *connection);

/* Does what can be done, and returns when to call again at the latest. */
int64_t commands_advance(void);
void commands_note_exit(pid_t pid, int wait_status);
/* Takes the report of a supervisor, as SUPERVISOR_SIGNAL describes it. */
void commands_note_report(pid_t supervisor, int wait_status);
