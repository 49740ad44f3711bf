/* A sandbox can use up its disk, and yet the next launch needs blocks and inodes: an overlay makes a folder
 * and tries out a whiteout as it is mounted. So some of each are kept from the sandbox, and lent to the
 * launch. After a launch on a full disk a part of them stays free, since removing a file of the image needs a
 * whiteout, and a copy of each folder above it.
 *
 * The blocks are those that ext4 itself keeps back from all users. The inodes are those of empty files and
 * folders at the top of the disk. Every step may fail or be cut short, and the next launch goes on from
 * there. */
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "nodeagent/launcher/launcher.h"

/* More than a launch takes, even with a new image. */
#define LAUNCH_INODES 16
/* What a launch on a full disk leaves free, as long as the reserve lasts. */
#define LEFT_FREE_INODES 8
#define LEFT_FREE_BLOCKS 64

/* Those that can be made again while they are empty. On a disk that the first release has filled, they are
 * all the reserve that there is. */
static const struct {
    const char *name;
    mode_t mode;
} spare_folders[] = {
    { DISK_USR_UPPER, 0755 },
    { DISK_USR_WORK, 0755 },
    { "lost+found", 0700 },
    { DISK_USR_WORK "/work", 0 },
};

static struct statvfs measure(int disk)
{
    struct statvfs space;
    must(fstatvfs(disk, &space), "measure the disk");
    return space;
}

unsigned long reserve_free_inodes(int disk)
{
    return measure(disk).f_ffree;
}

/* ---- Blocks */

/* As ext4 has it: 2% of the disk, up to 4,096 blocks. */
static fsblkcnt_t usual_kept_blocks(const struct statvfs *space)
{
    return MIN(space->f_blocks / 50, 4096);
}

/* The setting lasts until the disk is unmounted. */
static void keep_blocks(int disk, fsblkcnt_t count)
{
    struct stat status;
    char path[PATH_MAX], device[NAME_MAX] = "";
    must(fstat(disk, &status), "look at the disk");
    snprintf(path, sizeof path, "/sys/dev/block/%u:%u", major(status.st_dev), minor(status.st_dev));
    if (readlink(path, device, sizeof device - 1) < 0)
        return;
    snprintf(path, sizeof path, "/sys/fs/ext4/%s/reserved_clusters", basename(device));
    int setting = open(path, O_WRONLY | O_CLOEXEC);
    if (setting < 0)
        return;
    dprintf(setting, "%lu", count);
    close(setting);
}

/* ext4 needs blocks of its own to write out data that it has accepted, so it always keeps half. */
static void restore_blocks(int disk)
{
    struct statvfs space = measure(disk);
    fsblkcnt_t usual = usual_kept_blocks(&space);
    fsblkcnt_t left_free = MIN(MIN(usual / 8, LEFT_FREE_BLOCKS), space.f_bfree);
    keep_blocks(disk, MAX(MIN(space.f_bfree - left_free, usual), usual / 2));
}

/* ---- Inodes */

static const char *spare_file(unsigned number)
{
    static char name[32];
    snprintf(name, sizeof name, DISK_SPARE_FILE "%u", number);
    return name;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    return remove(path);
}

void reserve_remove_work_folder(int disk, const char *name)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d/%s", disk, name);
    nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void release_inodes(int disk)
{
    for (unsigned number = DISK_SPARE_FILES; number-- > 0 && reserve_free_inodes(disk) < LAUNCH_INODES;)
        unlinkat(disk, spare_file(number), 0);
    if (reserve_free_inodes(disk) >= LAUNCH_INODES)
        return;
    reserve_remove_work_folder(disk, DISK_USR_WORK);
    for (size_t i = 0; i < sizeof spare_folders / sizeof *spare_folders; i++)
        unlinkat(disk, spare_folders[i].name, AT_REMOVEDIR);
}

/* The folders are enough for the next launch, and so come before what is left free. */
static void restore_inodes(int disk)
{
    for (size_t i = 0; i < sizeof spare_folders / sizeof *spare_folders; i++)
        mkdirat(disk, spare_folders[i].name, spare_folders[i].mode);
    for (unsigned number = 0; number < DISK_SPARE_FILES && reserve_free_inodes(disk) > LEFT_FREE_INODES;
         number++)
        mknodat(disk, spare_file(number), S_IFREG | 0600, 0);
}

/* ---- Both */

bool reserve_release(int disk)
{
    struct statvfs space = measure(disk);
    /* The spare files are made in order and removed in reverse, so the last one stands for all. */
    if (space.f_bfree >= 2 * usual_kept_blocks(&space) && space.f_ffree >= LAUNCH_INODES &&
        faccessat(disk, spare_file(DISK_SPARE_FILES - 1), F_OK, 0) == 0)
        return false;
    keep_blocks(disk, 0);
    release_inodes(disk);
    return true;
}

void reserve_restore(int disk)
{
    restore_inodes(disk);
    restore_blocks(disk);
}
