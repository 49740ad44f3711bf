/* What all sandboxes of this node share: the agent's folders, the programs that start a sandbox, and the
 * cgroups above theirs. */
#pragma once
#include "common/base/message.h"
#include "ebpf/loader/tracker.h"
#include "torpor/stored/v1/records.pb-c.h"

typedef struct {
    const char *runners_dir, *code_dir, *blanks_dir, *images_dir, *stage_dir, *trust_dir, *spare_dir;
    const Tracker *tracker; /* NULL if the kernel cannot track writes. */
    /* The rest is for this module alone. */
    const Stored__CgroupRoots *cgroups;
    const char *launcher;
    int init_program, syscall_filter, state_lock;
} Host;

/* Blocks. Fails if another agent has the state folder. The host lives as long as the process. */
Host *host_open(const char *state_dir, Arena *arena, GError **error);
/* Blocks. Call it before the first sandbox starts. An agent that only ends sandboxes skips this, and so can
 * run in any cgroup. */
gboolean host_enable_limits(const Host *host, GError **error);
/* Blocks. Removes what host_open() has made in the kernel. Every sandbox must have been removed. */
gboolean host_release(const Host *host, GError **error);

/* The path at which an eBPF program is attached to see all sandboxes of this node, and nothing else. */
const char *host_attach_point(const Host *host);
/* Blocks, and is safe from any thread. What all sandboxes have written that has not reached their disks yet.
 */
uint64_t host_unwritten_bytes(const Host *host);
