/* A process that init has started: the runner process, or a command's supervisor. */
#pragma once
#include <sys/types.h>

#include "nodeagent/init/process/program.h"

typedef struct {
    pid_t pid; /* Zero when there is none, or it has been reaped. */
    bool is_supervisor;
    WireExit exit;
    int64_t kill_at_ms;
    WireKillReason kill_reason;
} Child;

/* `stdio` is closed here. False, with errno set, on failure. */
bool child_start(Child *child, const Program *program, int stdio[3]);
/* Tells the agent that a process could not be started, with errno as the cause. */
void child_refuse(Connection *connection);
/* The earliest of several such orders stands. */
void child_kill_in(Child *child, int64_t delay_ms, WireKillReason reason);
/* Kills it if that is due, and returns when to call again. */
int64_t child_check(Child *child);
/* Whether it is this child that has ended. */
bool child_note_exit(Child *child, pid_t pid, int wait_status);
