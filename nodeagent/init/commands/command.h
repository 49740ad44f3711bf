/* A command of Exec. Its output is read to the end even when nobody listens any more, so neither a process
 * that it left in the background nor the death of the agent costs anyone a SIGPIPE. */
#pragma once
#include "nodeagent/init/commands/failures.h"
#include "nodeagent/init/process/child.h"

typedef struct Command {
    struct Command *next;
    WireRun run;
    Buffer title;
    int64_t start_time_us;
    bool due;
    Child child;

    int input, outputs[2];
    Buffer unwritten;
    bool input_ended, is_in_a_line;
    size_t owed[2]; /* What the pipes held when the process ended. */
    Spool spool;

    /* These two are used only for a service. */
    Failures failures;
    unsigned long generation; /* See WIRE_RESTART_SERVICE. */

    Connection connection;          /* Its reader. */
    uint64_t position, exit_offset; /* The reader gets the exit at `exit_offset`. */
    bool exit_sent;
    int64_t held_until_ms; /* For a reader that has gone, and may be back. */
} Command;

/* NULL, with errno set, on failure. */
Command *command_start(const Program *program);
void command_free(Command *command);

/* Takes the connection over, and answers its request. A reader that is displaced is left in `connection`. */
void command_attach(Command *command, Connection *connection, const Frame *request, uint64_t offset);
/* Does what can be done, and returns when to call again at the latest. */
int64_t command_advance(Command *command);
void command_note_exit(Command *command, pid_t pid, int wait_status);

/* Whether its status and all of its own output are in. */
bool command_has_ended(const Command *command);
/* Whether, besides, nothing is connected to it any more. */
bool command_is_over(const Command *command);
