/* The cgroups of this node's sandboxes, by runner id. The unified hierarchy freezes and kills; each limit is
 * set in whichever hierarchy has its controller. */
#pragma once
#include "common/base/message.h"
#include "common/loop/loop.h"
#include "torpor/stored/v1/records.pb-c.h"

typedef Stored__CgroupRoots Cgroups;

/* Below a sandbox's own, in the unified hierarchy, so that their processor time is counted apart. */
#define CGROUP_OF_SERVICES "services"
/* A new string, which the calls that use only the unified hierarchy take in place of a runner's id. */
#define cgroup_of_services(id) g_strconcat(id, "/" CGROUP_OF_SERVICES, NULL)

/* In the environment: the cgroup that is delegated to the agent, as /proc/PID/cgroup would show it. By
 * default that is the one that it runs in. */
#define CGROUP_VARIABLE "TORPOR_CGROUP"

/* Finds the roots that the state folder names, or makes them below the delegated cgroup. */
Cgroups *cgroups_open(const char *state_dir, Arena *arena, GError **error);
/* Before the first sandbox. An agent that only releases them skips this, and so can run in any cgroup. */
gboolean cgroups_enable_limits(const Cgroups *cgroups, GError **error);
/* They must be empty. */
gboolean cgroups_remove(const Cgroups *cgroups, GError **error);

/* Blocks. Appends descriptors for a process to join by: the unified folder, then each v1 `tasks` file. */
gboolean cgroup_create(const Cgroups *cgroups, const char *id, const Api__Resources *limits, GArray *fds,
                       GError **error);

/* Blocks. Makes the cgroup of its services, and opens the file that a process joins by. */
int cgroup_create_for_services(const Cgroups *cgroups, const char *id, GError **error);

/* Blocks. The pid_t of each process that is in the cgroup itself, and not below it. A cgroup that does not
 * exist has none. */
GArray *cgroup_list_processes(const Cgroups *cgroups, const char *id, GError **error);
/* Blocks. Signals a process if it is in the cgroup, and never another that has been given its number. */
void cgroup_signal_member(const char *id, pid_t pid, int signal);
/* Blocks. A descriptor of one of the namespaces that its processes share, such as "net". */
int cgroup_open_namespace(const Cgroups *cgroups, const char *id, const char *name, GError **error);
/* Yields. Runs `func` on a thread of the pool that is in the sandbox's network namespace. */
gboolean cgroup_run_in_network(const Cgroups *cgroups, const char *id, BlockingFunc func, void *arg,
                               GError **error);
/* What eBPF programs know it by, and the processor time that it has had. Zero if it does not exist. */
uint64_t cgroup_number(const Cgroups *cgroups, const char *id);
uint64_t cgroup_cpu_us(const Cgroups *cgroups, const char *id);
/* Likewise: the part of that time which its services have had, and its counts. */
uint64_t cgroup_services_cpu_us(const Cgroups *cgroups, const char *id);
uint64_t cgroup_out_of_memory_kills(const Cgroups *cgroups, const char *id);
uint64_t cgroup_memory_bytes(const Cgroups *cgroups, const char *id);
uint32_t cgroup_pids(const Cgroups *cgroups, const char *id);
/* What one sandbox has written that is still on its way to its image, and the sum of that for all. */
uint64_t cgroup_unwritten_bytes(const Cgroups *cgroups, const char *id);
uint64_t cgroups_unwritten_bytes(const Cgroups *cgroups);
/* A few bytes that last as long as the cgroup, for the next agent. Reading leaves them alone if there are
 * none. */
void cgroup_write_note(const Cgroups *cgroups, const char *id, const void *data, size_t size);
void cgroup_read_note(const Cgroups *cgroups, const char *id, void *data, size_t size);

/* For these, a cgroup that does not exist is no error. All but the first yield, and cannot be cancelled. */
gboolean cgroup_set_frozen(const Cgroups *cgroups, const char *id, gboolean frozen, GError **error);
gboolean cgroup_await_frozen(const Cgroups *cgroups, const char *id, GError **error);
gboolean cgroup_kill(const Cgroups *cgroups, const char *id, GError **error);
/* It must have no process. */
gboolean cgroup_remove(const Cgroups *cgroups, const char *id, GError **error);
