/* A node's eBPF programs for egress and auditing, and their maps. They are pinned in the state folder, so
 * they keep enforcing while the node agent is not running. No call yields. */
#pragma once
#include "common/policy/egress_policy.h"
#include "ebpf/loader/layout.h"

typedef struct Programs Programs;

/* Replaces any earlier programs by this release's, and keeps their maps. `cgroup` is the path of the
 * sandboxes' parent cgroup. The result lives as long as the process. */
Programs *programs_load(const char *state_dir, const char *cgroup, const EgressPolicy *reach, GError **error);

/* Sets the time on the boot clock after which all new connections are refused. */
void programs_set_deadline(const Programs *programs, int64_t boot_ms);

/* Registers a sandbox. Until then it can reach only its loopback, and nothing about it is recorded. The
 * call may be repeated. */
gboolean programs_add_runner(const Programs *programs, uint64_t cgroup, const char *id, unsigned slot,
                             GError **error);
void programs_remove_runner(const Programs *programs, uint64_t cgroup);
/* Returns how many of a sandbox's records have been dropped in total. */
uint64_t programs_dropped(const Programs *programs, uint64_t cgroup);

/* Steers the sandbox's connections to a listener, for as long as the returned descriptor stays open. Safe
 * from any thread. */
int programs_steer(const Programs *programs, int network_namespace, unsigned slot, int listener,
                   GError **error);

typedef void (*RecordFunc)(void *context, const struct record *record);
/* Calls `func` for each record that is waiting. */
void programs_read_records(Programs *programs, RecordFunc func, void *context);
/* Returns a descriptor that is readable when a record is waiting. */
int programs_records_fd(const Programs *programs);
