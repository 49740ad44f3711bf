/* A pid file outlives the sandbox that has written it. If process ids began at 1 in each life, the file would
 * often name a live process of the next, and a daemon would refuse to start, or signal a stranger. So the
 * disk counts its lives, and each life begins in another part of the range. The count is in every snapshot
 * that has a pid file, and changes only at a launch. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "nodeagent/launcher/launcher.h"

/* 2^32 divided by the golden ratio. Steps of this size leave a life far from the last, and as far as is
 * possible from all before that. */
#define GOLDEN_STEP 0x9E3779B9U

/* The epoch also counts the lives that a disk from an older snapshot has missed. The attribute fits into the
 * inode, so it can be written to a full disk. */
uint64_t pids_count_life(int disk, uint64_t epoch)
{
    char text[24] = "";
    int top = openat(disk, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    must(top, "open the disk");
    fgetxattr(top, DISK_LIFE_ATTRIBUTE, text, sizeof text - 1);
    uint64_t next = strtoull(text, NULL, 10) + 1, life = MAX(next, epoch);
    int size = snprintf(text, sizeof text, "%" PRIu64, life);
    must(fsetxattr(top, DISK_LIFE_ATTRIBUTE, text, size, 0), "count the lives of the disk");
    close(top);
    return life;
}

/* No life begins in the lowest eighth, which has the ids of the first release and of the builds of images, or
 * in the highest, from which it would soon wrap around to those. */
void pids_begin_life(uint64_t life)
{
    unsigned long eighth = sysctl_read("kernel/pid_max") / 8;
    uint32_t fraction = (uint32_t)life * GOLDEN_STEP;
    sysctl_write("kernel/ns_last_pid", eighth + (6 * eighth * fraction >> 32));
}
