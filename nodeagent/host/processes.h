/* The processes of a sandbox, as the host sees them. The sandbox is not asked, so it may be frozen. */
#pragma once
#include "nodeagent/host/cgroup.h"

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
GPtrArray *processes_list_others(const Cgroups *cgroups, const char *id, guint *count, GError **error);
