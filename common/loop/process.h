/* Child processes. */
#pragma once
#include <sys/types.h>

#include "common/loop/coro.h"

/* Runs a program to its end, looking for it in PATH. `fds` become its descriptors 3, 4 and so on. If it
 * fails, the error has what it printed. Yields, and cannot be cancelled. */
gboolean process_run(const char *const *argv, const int *fds, size_t fd_count, GError **error);

/* Starts a program in a session of its own, so that it outlives this process. Its output is appended to
 * `log_path`, or goes to this process's stderr if that is NULL. Returns -1 on failure. */
pid_t process_start_daemon(const char *const *argv, const char *log_path, GError **error);

/* Returns the path of a program that is installed in the same folder as the running one. */
char *sibling_program(const char *name);
