/* The BPF file system in a node's state folder, which keeps programs and maps while the agent is away. No
 * call yields. */
#pragma once
#include "common/base/message.h"

struct bpf_object;
struct bpf_program;

gboolean pins_mount(const char *state_dir, GError **error);
/* Detaches all programs, and drops the maps. */
gboolean pins_remove(const char *state_dir, GError **error);
/* A descriptor of what is pinned under that name, or -1. */
int pins_open(const char *state_dir, const char *name, GError **error);

/* Loads an object with the maps that are pinned in the folder, and pins those that are not. */
struct bpf_object *pins_load(Binary code, const char *folder, GError **error);
/* Pins the link as "link-PROGRAM". A tracing program ignores `cgroup`. */
gboolean pins_attach(const struct bpf_program *program, int cgroup, const char *folder, GError **error);
