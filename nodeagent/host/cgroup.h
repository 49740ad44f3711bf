/* The cgroups of this node's sandboxes, by runner id. The unified hierarchy freezes and kills; each limit is
 * set in whichever hierarchy has its controller. */
#pragma once
#include "common/base/message.h"
#include "torpor/stored/v1/records.pb-c.h"

typedef Stored__CgroupRoots Cgroups;

/* Finds the roots that the state folder names, or makes them below this process's own cgroups. */
Cgroups *cgroups_open(const char *state_dir, Arena *arena, GError **error);
/* They must be empty. */
gboolean cgroups_remove(const Cgroups *cgroups, GError **error);

/* Blocks. Appends descriptors for a process to join by: the unified folder, then each v1 `tasks` file. */
gboolean cgroup_create(const Cgroups *cgroups, const char *id, const Api__Resources *limits, GArray *fds,
                       GError **error);

/* For these, a cgroup that does not exist is no error. The last two yield, and cannot be cancelled. */
gboolean cgroup_set_frozen(const Cgroups *cgroups, const char *id, gboolean frozen, GError **error);
gboolean cgroup_await_frozen(const Cgroups *cgroups, const char *id, GError **error);
/* Kills every process, and removes it. */
gboolean cgroup_destroy(const Cgroups *cgroups, const char *id, GError **error);
