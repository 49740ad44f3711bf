/* The BPF file system in a node's state folder. It keeps programs and maps alive while the node agent is
 * not running. No call yields. */
#pragma once
#include "common/base/message.h"

struct bpf_object;
struct bpf_program;

gboolean pins_mount(const char *state_dir, GError **error);
/* Detaches all programs, and drops the maps. */
gboolean pins_remove(const char *state_dir, GError **error);
/* Returns a descriptor of the map or program that is pinned under that name, or -1 with an error. */
int pins_open(const char *state_dir, const char *name, GError **error);

/* Loads an eBPF object. It reuses the maps that are already pinned in the folder, and pins the others. */
struct bpf_object *pins_load(Binary code, const char *folder, GError **error);
/* Attaches a program, and pins the link as "link-PROGRAM". `cgroup` is ignored for a tracing program. */
gboolean pins_attach(const struct bpf_program *program, int cgroup, const char *folder, GError **error);
