#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "nodeagent/launcher/launcher.h"
#include "nodeagent/wire/shares.h"

/* An overlay keeps access times by its own flags, and not by those of the disk. */
#define OVERLAY_FLAGS (MS_NODEV | MS_NOATIME)
/* Nothing may tie an upper layer to one copy of its image. */
#define OVERLAY(lower, upper, work)                                                                          \
    "lowerdir=" lower ",upperdir=volume/" upper ",workdir=volume/" work                                      \
    ",redirect_dir=on,index=off,metacopy=off,xino=off"

#define MEMORY_BYTES_PER_FILE 16384
/* The free inodes that the overlay on /usr needs: two for its work folders, and three for the files that the
 * kernel tries out as it mounts an overlay. */
#define USR_OVERLAY_INODES 5

void mounts_enter_stage(const char *stage)
{
    static const char *const folders[] = { "volume", "image", "usr", "empty", STAGED_CODE, NEW_ROOT };
    umask(0);
    must(unshare(CLONE_NEWNS), "make a mount namespace");
    must(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "make the mounts private");
    must(mount("stage", stage, "tmpfs", 0, "mode=755"), "mount %s", stage);
    must(chdir(stage), "enter %s", stage);
    for (size_t i = 0; i < sizeof folders / sizeof *folders; i++)
        must(mkdir(folders[i], 0755), "make %s", folders[i]);
}

static int configure(int tree, const char *what, struct mount_attr attributes)
{
    must(mount_setattr(tree, "", AT_EMPTY_PATH, &attributes, sizeof attributes),
         "map the ids of %s (its file system must support idmapped mounts)", what);
    return tree;
}

static void attach(int tree, const char *target)
{
    must(move_mount(tree, "", AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH), "mount on %s", target);
    close(tree);
}

/* Without a user namespace, owners stay as they are. */
static int clone_read_only(const char *source, int user_namespace)
{
    int tree = open_tree(AT_FDCWD, source, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    must(tree, "open %s", source);
    return configure(
        tree, source,
        (struct mount_attr){ MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV | (user_namespace ? MOUNT_ATTR_IDMAP : 0),
                             .propagation = MS_PRIVATE, .userns_fd = user_namespace });
}

static void bind_read_only(const char *source, const char *target, int user_namespace)
{
    attach(clone_read_only(source, user_namespace), target);
}

/* The sandbox writes its own root, so a link may stand where a mount point should. Each component is checked
 * in turn, and nothing runs in the sandbox yet that could change one afterwards. */
static const char *folder(const char *path)
{
    struct stat status;
    if (lstat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return path;
    must(unlink(path) < 0 && errno != ENOENT ? -1 : mkdir(path, 0755), "make the mount point %s", path);
    return path;
}

static void mount_new(const char *type, const char *target, unsigned long flags, const char *options)
{
    must(mount(type, folder(target), type, flags, options), "mount %s on %s", type, target);
}

/* What is written there cannot be reclaimed, and must leave room for init. */
static void mount_memory(const char *target, mode_t mode, unsigned long long size_bytes)
{
    char options[96];
    snprintf(options, sizeof options, "mode=%o,size=%llu,nr_inodes=%llu", mode, size_bytes,
             size_bytes / MEMORY_BYTES_PER_FILE + 16);
    mount_new("tmpfs", target, MS_NOSUID | MS_NODEV, options);
}

static void make_read_only(const char *target)
{
    must(mount_setattr(AT_FDCWD, target, AT_SYMLINK_NOFOLLOW, &(struct mount_attr){ MOUNT_ATTR_RDONLY },
                       sizeof(struct mount_attr)),
         "make %s read-only", target);
}

static void build_dev(unsigned long long memory_bytes)
{
    static const struct {
        const char *path;
        unsigned major, minor;
    } devices[] = {
        { NEW_ROOT "/dev/null", 1, 3 },   { NEW_ROOT "/dev/zero", 1, 5 },    { NEW_ROOT "/dev/full", 1, 7 },
        { NEW_ROOT "/dev/random", 1, 8 }, { NEW_ROOT "/dev/urandom", 1, 9 }, { NEW_ROOT "/dev/tty", 5, 0 },
    };
    static const char *const links[][2] = {
        { "/proc/self/fd", NEW_ROOT "/dev/fd" },       { "/proc/self/fd/0", NEW_ROOT "/dev/stdin" },
        { "/proc/self/fd/1", NEW_ROOT "/dev/stdout" }, { "/proc/self/fd/2", NEW_ROOT "/dev/stderr" },
        { "pts/ptmx", NEW_ROOT "/dev/ptmx" },
    };
    mount_new("tmpfs", NEW_ROOT "/dev", MS_NOSUID, "mode=755,size=64k,nr_inodes=256");
    for (size_t i = 0; i < sizeof devices / sizeof *devices; i++)
        must(mknod(devices[i].path, S_IFCHR | 0666, makedev(devices[i].major, devices[i].minor)), "make %s",
             devices[i].path);
    for (size_t i = 0; i < sizeof links / sizeof *links; i++)
        must(symlink(links[i][0], links[i][1]), "make %s", links[i][1]);
    mount_memory(NEW_ROOT "/dev/shm", 01777, memory_bytes / 2);
    char options[64];
    snprintf(options, sizeof options, "newinstance,ptmxmode=666,mode=620,max=%d", SHARE_TERMINALS);
    mount_new("devpts", NEW_ROOT "/dev/pts", MS_NOSUID | MS_NOEXEC, options);
}

/* Programs count processors there. The rest would tell of the host and of other runners. */
static void build_sys(void)
{
    mount_new("tmpfs", NEW_ROOT "/sys", MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=555");
    folder(NEW_ROOT "/sys/devices");
    folder(NEW_ROOT "/sys/devices/system");
    bind_read_only("/sys/devices/system/cpu", folder(NEW_ROOT "/sys/devices/system/cpu"), 0);
    make_read_only(NEW_ROOT "/sys");
}

/* A mount point cannot be renamed or removed, so /opt is made one too. What lies under the code is read-only
 * as well, for the moment in which a swap has taken that off. */
static void build_code(const char *code, int user_namespace)
{
    must(mount(folder(NEW_ROOT "/opt"), NEW_ROOT "/opt", NULL, MS_BIND, NULL), "mount /opt");
    bind_read_only("empty", folder(NEW_ROOT SANDBOX_CODE), 0);
    bind_read_only(code, STAGED_CODE, user_namespace);
}

/* The sandbox cannot undo this, as it can mount nothing. init needs a folder for the runner's socket. */
static void protect_root(bool is_host, bool has_code)
{
    must(mount(folder(NEW_ROOT "/tmp"), NEW_ROOT "/tmp", NULL, MS_BIND, NULL), "mount /tmp");
    mount_memory(NEW_ROOT "/run/torpor", 0755, MEMORY_BYTES_PER_FILE);
    make_read_only(NEW_ROOT);
    if (is_host)
        make_read_only(NEW_ROOT "/usr");
    make_read_only(NEW_ROOT "/run");
    make_read_only(NEW_ROOT "/dev");
    if (has_code)
        make_read_only(NEW_ROOT "/opt");
}

/* On a disk whose inodes the first release has let the sandbox use up, there are five to be had: three for
 * the kernel's trials, and one for the folder `work` of each overlay. That leaves none for the folders around
 * those. So the first overlay makes its `work` in a borrowed folder, from which it is then moved, and the
 * second makes its own inside that of the first. The names of their temporary files never clash. */
static void build_overlays_with_few_inodes(int disk)
{
    const char *borrowed = "volume/" DISK_USR_UPPER "/work";
    struct stat status;
    /* The overlay would empty a folder of that name. With no permissions, it is from a launch that was cut
     * short. */
    if (lstat(borrowed, &status) == 0 && (status.st_mode != S_IFDIR || rmdir(borrowed) < 0))
        errx(EXIT_FAILURE, "the disk has no free inode, and /usr/work is in the way of doing without");
    reserve_remove_work_folder(disk, DISK_ROOT_WORK);
    mount_new("overlay", NEW_ROOT, OVERLAY_FLAGS, OVERLAY("image", DISK_ROOT_UPPER, DISK_USR_UPPER));
    must(rename(borrowed, "volume/" DISK_ROOT_WORK), "move the overlay's work folder");
    mount_new("overlay", NEW_ROOT "/usr", OVERLAY_FLAGS, OVERLAY("usr", DISK_USR_UPPER, DISK_ROOT_WORK));
}

static void build_overlays(int disk, bool is_host)
{
    if (is_host)
        folder("volume/" DISK_USR_UPPER);
    folder("volume/" DISK_ROOT_WORK);
    if (is_host && reserve_free_inodes(disk) < USR_OVERLAY_INODES) {
        build_overlays_with_few_inodes(disk);
        return;
    }
    mount_new("overlay", NEW_ROOT, OVERLAY_FLAGS, OVERLAY("image", DISK_ROOT_UPPER, DISK_ROOT_WORK));
    if (is_host) {
        folder("volume/" DISK_USR_WORK);
        mount_new("overlay", NEW_ROOT "/usr", OVERLAY_FLAGS, OVERLAY("usr", DISK_USR_UPPER, DISK_USR_WORK));
    }
}

void mounts_build(int disk, char *const *arguments, int user_namespace, uid_t first_id)
{
    const char *code = arguments[LAUNCH_ARG_CODE], *token = arguments[LAUNCH_ARG_TOKEN];
    bool is_host = !*arguments[LAUNCH_ARG_DIGEST];
    unsigned long long memory_bytes = strtoull(arguments[LAUNCH_ARG_MEMORY_BYTES], NULL, 10);
    configure(disk, "the disk",
              (struct mount_attr){ MOUNT_ATTR_IDMAP | MOUNT_ATTR_NODEV, .userns_fd = user_namespace });
    attach(dup(disk), "volume");
    bind_read_only(arguments[LAUNCH_ARG_IMAGE], "image", user_namespace);
    if (is_host)
        bind_read_only("/usr", "usr", user_namespace);

    /* An overlay writes as whoever mounted it, and only mapped ids can write to an idmapped layer. */
    setfsgid(first_id);
    setfsuid(first_id);
    build_overlays(disk, is_host);
    must(mount("volume/" DISK_WORKSPACE, folder(NEW_ROOT "/workspace"), NULL, MS_BIND, NULL),
         "mount /workspace");
    mount_memory(NEW_ROOT "/run", 0755, memory_bytes / 8);
    bind_read_only(arguments[LAUNCH_ARG_TRUST], folder(NEW_ROOT SANDBOX_TRUST), user_namespace);
    if (*token)
        bind_read_only(token, folder(NEW_ROOT SANDBOX_TOKEN), user_namespace);
    build_dev(memory_bytes);
    build_sys();
    folder(NEW_ROOT "/proc");
    if (*code)
        build_code(code, user_namespace);
    if (*arguments[LAUNCH_ARG_READ_ONLY])
        protect_root(is_host, *code != '\0');
}

void mounts_switch_code(const char *code)
{
    int tree = clone_read_only(code, SWITCH_FD_USER_NAMESPACE);
    must(setns(SWITCH_FD_MOUNT_NAMESPACE, CLONE_NEWNS), "enter the sandbox");
    /* After a switch that was cut short there is only the lower mount, which is locked. */
    if (umount2(SANDBOX_CODE, MNT_DETACH | UMOUNT_NOFOLLOW) < 0 && errno != EINVAL)
        err(EXIT_FAILURE, "take off the old code");
    attach(tree, SANDBOX_CODE);
}
