/* The programs that count how often a sandbox changes its disk, apart from what its services do. A sandbox is
 * known by the number of its cgroup. No call yields. */
#pragma once
#include "common/base/message.h"

typedef struct Writers Writers;

/* Puts this release's programs in the place of any earlier ones. The result lives as long as the process. */
Writers *writers_load(const char *state_dir, GError **error);

/* Starts to count for a cgroup. A count that exists goes on. */
gboolean writers_watch(const Writers *writers, uint64_t cgroup, GError **error);
/* A number that rises with each change. */
uint64_t writers_count(const Writers *writers, uint64_t cgroup);
void writers_forget(const Writers *writers, uint64_t cgroup);
