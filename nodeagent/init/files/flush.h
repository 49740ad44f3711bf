/* sync() in a sandbox. seccomp holds the caller, and init answers once the sandbox's own disk is flushed. */
#pragma once
#include <sys/types.h>

void flush_open(void);
/* Starts a flush for the calls that wait, unless one is under way. */
void flush_advance(void);
void flush_note_exit(pid_t pid, int wait_status);
