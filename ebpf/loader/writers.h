/* Counts how often a sandbox changes its disk, not including the changes made by its services. A sandbox
 * is identified by the id of its cgroup. No call yields. */
#pragma once
#include "common/base/message.h"

typedef struct Writers Writers;

/* Replaces any earlier programs by this release's. The result lives as long as the process. */
Writers *writers_load(const char *state_dir, GError **error);

/* Starts counting for a cgroup. An existing count is kept. */
gboolean writers_watch(const Writers *writers, uint64_t cgroup, GError **error);
/* Returns a number that rises with each change. */
uint64_t writers_count(const Writers *writers, uint64_t cgroup);
void writers_forget(const Writers *writers, uint64_t cgroup);
