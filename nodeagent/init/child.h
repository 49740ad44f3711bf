/* A process that init has started, as the leader of its own session. */
#pragma once
#include <sys/types.h>

#include "nodeagent/init/buffer.h"

typedef struct {
    pid_t pid; /* Zero when there is none, or it has been reaped. */
    WireExit exit;
    int64_t kill_at_ms;
    WireKillReason kill_reason;
} Child;

/* Starts what a WireRun frame describes. `stdio` is closed here. False, with errno set, on failure. */
bool child_start(Child *child, const Frame *run, int stdio[3]);
/* The value of a variable in such a frame, or NULL. */
const char *child_variable(const Frame *frame, const char *name);
/* The earliest of several such orders stands. */
void child_kill_in(Child *child, int64_t delay_ms, WireKillReason reason);
/* Kills the group if that is due, and returns when to call again. */
int64_t child_check(Child *child);
/* Whether it is this child that has ended. */
bool child_note_exit(Child *child, pid_t pid, int wait_status);
