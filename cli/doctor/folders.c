/* Checks what a node needs of the file systems that it uses. */
#include <fcntl.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "cli/doctor/checks.h"
#include "cli/doctor/userns.h"
#include "common/base/file.h"
#include "proto/limits.h"

#define BLOCK_BYTES 4096
#define ON_A_DISK "Put the node's state_dir on a local ext4, XFS or Btrfs."

/* Returns the folder if it exists, or else its nearest ancestor that does. */
static const char *nearest_folder(const char *path, Arena *arena)
{
    while (access(path, F_OK) < 0 && errno == ENOENT)
        path = arena_take(arena, g_path_get_dirname(path));
    return path;
}

/* The mount is never attached, so it disappears when its descriptor is closed. */
static const char *probe_id_mapping(const void *folder, Arena *arena, GError **error)
{
    auto_fd namespace = userns_make(error);
    if (namespace < 0)
        return NULL;
    auto_fd tree = open_tree(AT_FDCWD, folder, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    struct mount_attr attributes = { .attr_set = MOUNT_ATTR_IDMAP, .userns_fd = namespace };
    return tree >= 0 && mount_setattr(tree, "", AT_EMPTY_PATH, &attributes, sizeof attributes) == 0
               ? "takes idmapped mounts"
               : found_errno(error, "make an idmapped mount");
}

static const char *probe_host_image(const void *folder, Arena *arena, GError **error)
{
    g_autoptr(GError) cause = NULL;
    const char *found = probe_id_mapping(folder, arena, &cause);
    return found ? found : found_warning(error, "%s", cause->message);
}

static const char *probe_disk_images(const void *folder, Arena *arena, GError **error)
{
    static _Alignas(BLOCK_BYTES) const char block[BLOCK_BYTES];
    auto_fd file = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (file < 0)
        return found_errno(error, "make a file");
    if (fcntl(file, F_SETFL, O_DIRECT) < 0 || !fd_pwrite_all(file, block, sizeof block, 0))
        return found_errno(error, "write with direct I/O");
    if (fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, sizeof block) < 0)
        return found_errno(error, "make a hole in a file");
    return "has direct I/O and holes";
}

typedef struct {
    const char *folder;
    uint64_t floor_bytes;
} Space;

static const char *probe_space(const void *subject, Arena *arena, GError **error)
{
    const Space *space = subject;
    struct statvfs status;
    if (statvfs(space->folder, &status) < 0)
        return found_errno(error, "examine the file system");
    uint64_t free_bytes = status.f_bavail * status.f_frsize;
    uint64_t floor_bytes = space->floor_bytes ?: MIN(status.f_blocks * status.f_frsize / 10, 2 * GIB);
    g_autofree char *left = g_format_size_full(free_bytes, G_FORMAT_SIZE_IEC_UNITS),
                    *least = g_format_size_full(floor_bytes, G_FORMAT_SIZE_IEC_UNITS);
    if (free_bytes < floor_bytes)
        return found_fault(error, "%s is free, and below %s every runner is frozen", left, least);
    if (free_bytes / 2 < floor_bytes)
        return found_warning(error, "%s is free, which is less than twice the floor of %s", left, least);
    return arena_printf(arena, "%s is free", left);
}

void doctor_check_folders(Report *report, const char *state_dir, uint64_t floor_bytes)
{
    const char *folder = nearest_folder(state_dir, report_arena(report));
    report_check(
        report,
        &(Check){ .name = "host-image",
                  .probe = probe_host_image,
                  .remedy = "Put /usr on ext4, XFS or Btrfs, or give every template an imported image.",
                  .needs_root = TRUE },
        "/usr", "/usr");
    report_check(
        report,
        &(Check){
            .name = "state-mounts", .probe = probe_id_mapping, .remedy = ON_A_DISK, .needs_root = TRUE },
        state_dir, folder);
    report_check(
        report,
        &(Check){
            .name = "state-files", .probe = probe_disk_images, .remedy = ON_A_DISK, .needs_root = TRUE },
        state_dir, folder);
    report_check(report,
                 &(Check){ .name = "state-space",
                           .probe = probe_space,
                           .remedy = "Make room, or lower the node's disk_floor." },
                 state_dir, &(Space){ .folder = folder, .floor_bytes = floor_bytes });
}
