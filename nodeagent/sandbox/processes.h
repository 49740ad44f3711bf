/* The processes of a sandbox, as the host sees them. The sandbox is not asked, so it may be frozen. */
#pragma once
#include "nodeagent/sandbox/sandbox.h"

#define PROCESSES_LISTED 32
#define PROCESS_LINE_BYTES 200

/* Yields, and cannot be cancelled. Lists the processes that would end with the sandbox and would not come
 * back by themselves: all but torpor-init, its helpers, the runner process's group and the services.
 *
 * Returns the printable command lines of the first PROCESSES_LISTED, each cut to PROCESS_LINE_BYTES before it
 * is escaped. `count`, unless it is NULL, gets the number of all. A sandbox that has ended has none.
 *
 * Do not call this while the disk is frozen and the processes are not: reading the command line of a process
 * that waits for the disk can wait as long. */
GPtrArray *processes_list_others(const Sandbox *sandbox, guint *count, GError **error);

/* ---- The services' processes. Each call yields, and cannot be cancelled. A supervisor is the helper of init
 * that runs one service, and starts it again when it fails. */

typedef struct {
    pid_t pid;
    pid_t supervisor; /* The process itself or its ancestor. Zero for a daemon, whose service has ended. */
} ServiceProcess;

/* Returns a ServiceProcess for each. */
GArray *processes_list_services(const Sandbox *sandbox);
/* Returns the command lines of the daemons, as processes_list_others() would. */
GPtrArray *processes_list_daemons(const Sandbox *sandbox);
/* Sends SIGSTOP to the supervisors, and SIGTERM to all other processes of the services. */
void processes_terminate_services(const Sandbox *sandbox);
/* Kills the supervisors whose services have no process left, and returns the number of the other supervisors.
 */
guint processes_kill_idle_supervisors(const Sandbox *sandbox);
