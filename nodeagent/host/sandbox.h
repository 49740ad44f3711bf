/* Starts sandboxes on this host. */
#pragma once
#include "nodeagent/host/cgroup.h"
#include "nodeagent/host/volume.h"

/* What all sandboxes share. It lives as long as the process. */
typedef struct {
    const char *runners_dir, *code_dir, *blanks_dir, *images_dir, *stage_dir, *trust_dir, *spare_dir;
    const Cgroups *cgroups;
    const char *launcher;
    int init_program, syscall_filter, state_lock;
    const Tracker *tracker; /* Or NULL. */
} Host;

/* Fails if another agent has the state folder. */
Host *host_open(const char *state_dir, Arena *arena, GError **error);

/* Yields. The sandbox lives until its cgroup, which has the runner's id, is destroyed; after a failure that
 * must be done too. `folder` is the runner's, and gets the control socket. If *volume is NULL, the disk there
 * is attached meanwhile. */
gboolean sandbox_launch(const Host *host, const Stored__Assignment *assignment, const char *folder,
                        Volume **volume, GError **error);
/* Yields. Replaces the code of a sandbox whose processes are frozen. */
gboolean sandbox_switch_code(const Host *host, const Stored__Assignment *assignment, GError **error);
