/* What one sandbox may have of the kernel's allowances. */
#pragma once
#include <stdint.h>

#define SHARE_TERMINALS 256
#define SHARE_INOTIFY_INSTANCES 128
/* A watch keeps its file's inodes in memory, so the share of watches grows with the runner's memory. */
#define SHARE_MEMORY_BYTES_PER_WATCH 8192
#define SHARE_LEAST_INOTIFY_WATCHES 8192

/* Of the processes and threads that the host can have, a quarter is left to the host. */
static inline uint64_t share_of_processes_for_all(uint64_t host_total)
{
    return host_total / 4 * 3;
}

/* One sandbox gets no more processes and threads than this, whatever its template asks for. */
static inline uint64_t share_of_processes_for_one(uint64_t host_total)
{
    return host_total / 4;
}
