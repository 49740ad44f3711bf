/* Child processes. */
#pragma once
#include <sys/types.h>

#include "common/loop/coro.h"

/* Runs a program to its end, looking for it in PATH. `fds` become its descriptors 3, 4 and so on. If it
 * fails, the error has what it printed. Yields, and cannot be cancelled. */
gboolean process_run(const char *const *argv, const int *fds, size_t fd_count, GError **error);

/* Starts a program in a session of its own, to outlive this one, with its output appended to a file, or
 * for NULL to this process's stderr. Returns -1 on failure. */
pid_t process_start_daemon(const char *const *argv, const char *log_path, GError **error);
