/* A command of Exec. Its output is read to the end even when nobody listens any more, so neither a process
 * that it left in the background nor the death of the agent costs anyone a SIGPIPE. */
#pragma once
#include "nodeagent/init/child.h"

typedef struct {
    Child child;
    int input, outputs[2];
    Buffer unwritten;
    size_t owed[2]; /* What the pipes held when the process ended. */
    bool input_ended, exit_sent;
} Command;

/* False, with errno set, on failure. */
bool command_start(Command *command, const Frame *run, Peer *peer, bool *due);
/* Returns whether anything happened. */
bool command_advance(Command *command, Peer *peer);
bool command_note_exit(Command *command, pid_t pid, int wait_status);
bool command_is_over(const Command *command);
