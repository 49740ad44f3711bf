/* A node's eBPF programs and their maps. They are pinned in its state folder, and so go on enforcing while
 * the agent is away. No call yields. */
#pragma once
#include "common/policy/reach.h"
#include "ebpf/loader/layout.h"

typedef struct Programs Programs;

/* Puts this release's programs in the place of any earlier ones, with the same maps. `cgroup` is the folder
 * above the sandboxes. The result lives as long as the process. */
Programs *programs_load(const char *state_dir, const char *cgroup, const Reach *reach, GError **error);

void programs_set_deadline(const Programs *programs, int64_t boot_ms);

/* Until this, a sandbox reaches only its loopback, and nothing is recorded. It may be repeated. */
gboolean programs_add_runner(const Programs *programs, uint64_t cgroup, const char *id, unsigned slot,
                             GError **error);
void programs_remove_runner(const Programs *programs, uint64_t cgroup);
/* How many of its records have been dropped in all. */
uint64_t programs_dropped(const Programs *programs, uint64_t cgroup);

/* Sends the sandbox's connections to a listener, for as long as the descriptor that is returned stays open.
 * Safe from any thread. */
int programs_steer(const Programs *programs, int network_namespace, unsigned slot, int listener,
                   GError **error);

typedef void (*RecordFunc)(void *context, const struct record *record);
/* Calls `func` for each record that is waiting. */
void programs_read_records(Programs *programs, RecordFunc func, void *context);
/* Readable when there is one. */
int programs_records_fd(const Programs *programs);
