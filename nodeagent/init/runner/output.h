/* The stdout and stderr of runner processes. They share one pipe for the life of the sandbox, so what an
 * earlier one has left in the background can go on printing. */
#pragma once
#include "nodeagent/init/core/connection.h"

/* Returns a descriptor for the next process, or -1 with errno set. Its output is headed by the name of its
 * code. */
int output_begin(const char *code, bool *due);
/* Returns whether anything happened. */
bool output_advance(void);

/* Sends WIRE_EXIT, with the end of what has come since output_begin(). */
void output_send_exit(Connection *connection, const WireExit *exit);
/* Begins the answer of WIRE_READ_OUTPUT. */
void output_send_all(Connection *connection);
