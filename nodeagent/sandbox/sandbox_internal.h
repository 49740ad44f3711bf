/* The cgroups behind a Sandbox. The unified hierarchy freezes and kills. Each limit is set in whichever
 * hierarchy has its controller. */
#pragma once
#include "nodeagent/sandbox/sandbox.h"

typedef Stored__CgroupRoots Cgroups;

struct Sandbox {
    const Host *host;
    char *cgroup;      /* Its path below each of the host's roots. */
    Sandbox *services; /* NULL in the handle of the services themselves. */
};

/* The services' cgroup is below the sandbox's own, so that their processor time is counted apart. */
#define CGROUP_OF_SERVICES "services"

/* In the environment: the cgroup that is delegated to the agent, as /proc/PID/cgroup would show it. By
 * default that is the one that the agent runs in. */
#define CGROUP_VARIABLE "TORPOR_CGROUP"

/* ---- cgroup.c. All of these block. */

/* Finds the roots that the state folder names, or makes them below the delegated cgroup. */
Cgroups *cgroups_open(const char *state_dir, Arena *arena, GError **error);
/* Appends the descriptors that a process joins by: the unified folder, then each v1 `tasks` file. */
gboolean cgroup_create(const Sandbox *sandbox, const Api__Resources *limits, GArray *fds, GError **error);
/* Makes the cgroup of the sandbox's services, and opens the file that a process joins it by. */
int cgroup_create_for_services(const Sandbox *sandbox, GError **error);

/* ---- inspection.c. All of these block. */

/* The pid_t of each process that is in the cgroup itself, and not below it. A cgroup that does not exist has
 * none. */
GArray *cgroup_list_processes(const Sandbox *sandbox, GError **error);
/* Signals a process if it is in the cgroup, and never another that has been given its number. */
void cgroup_signal_member(const Sandbox *sandbox, pid_t pid, int signal);
/* Opens one of the namespaces that the sandbox's processes share, such as "net". */
int cgroup_open_namespace(const Sandbox *sandbox, const char *name, GError **error);
