#include "nodeagent/disk/disk.h"

#include <fcntl.h>
#include <linux/loop.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/loop/coro.h"
#include "common/loop/process.h"
#include "nodeagent/disk/changes.h"
#include "nodeagent/host/pooled.h"

/* From <linux/fs.h>, which cannot be included beside <sys/mount.h>. */
#define FIFREEZE _IOWR('X', 119, int)
#define FITHAW _IOWR('X', 120, int)
#define FITRIM _IOWR('X', 121, TrimRange)
#define BLKGETDISKSEQ _IOR(0x12, 128, uint64_t)
typedef struct {
    uint64_t start, length, least_length;
} TrimRange;
/* Linux 6.1 has this, and no header for it. */
#define EXT4_IOC_CHECKPOINT _IOW('f', 43, uint32_t)
#define CHECKPOINT_AND_DISCARD 1

#define DISK_FILE "disk.img"
#define DEVICE_LINK "device"
#define BLOCK_BYTES 4096
#define DETACH_TIMEOUT_MS 60000
#define ATTACH_ATTEMPTS 100

struct Disk {
    char *file_path, *link_path, *device_path;
    unsigned number;
    uint64_t sequence;
    int root; /* The root of the file system. This descriptor keeps it mounted. */
    /* The kernel reports a failed write of file data to one flush only. */
    _Atomic gboolean has_lost_writes;
};

/* A loop device keeps the open file that it was given, and with it this lock. */
static int lock_file(const char *path, int flags, GError **error)
{
    auto_fd disk_file = pooled_open(path, O_RDWR | flags, error);
    if (disk_file < 0)
        return -1;
    for (int64_t deadline = deadline_in(DETACH_TIMEOUT_MS); flock(disk_file, LOCK_EX | LOCK_NB) < 0;
         coro_park(deadline_in(1))) {
        if (deadline_passed(deadline)) {
            error_set(error, ERR_UNAVAILABLE, "%s is still mounted somewhere", path);
            return -1;
        }
    }
    return g_steal_fd(&disk_file);
}

int disk_open_file(const char *folder, GError **error)
{
    g_autofree char *path = g_build_filename(folder, DISK_FILE, NULL);
    return lock_file(path, O_CREAT, error);
}

struct stat disk_file_status(const char *folder)
{
    g_autofree char *path = g_build_filename(folder, DISK_FILE, NULL);
    struct stat status = { 0 };
    stat(path, &status);
    return status;
}

typedef struct {
    const char *folder;
    off_t size_bytes;
} SizeQuery;

static gboolean read_size(void *arg, GError **error)
{
    SizeQuery *query = arg;
    query->size_bytes = disk_file_status(query->folder).st_size;
    return TRUE;
}

gboolean disk_has_file(const char *folder)
{
    SizeQuery query = { .folder = folder };
    g_autoptr(GError) ignored = NULL;
    loop_offload(read_size, &query, &ignored);
    return query.size_bytes > 0;
}

gboolean disk_sync_file(const char *folder, GError **error)
{
    g_autofree char *path = g_build_filename(folder, DISK_FILE, NULL);
    return path_sync(path, error);
}

/* e2fsck also exits with a status other than zero when it has repaired all that it found, so a second run
 * tells. */
gboolean disk_repair(const char *folder, gboolean may_drop_files, GError **error)
{
    g_autofree char *path = g_build_filename(folder, DISK_FILE, NULL);
    auto_fd disk_file = lock_file(path, 0, error);
    const char *argv[] = { "/sbin/e2fsck", may_drop_files ? "-fy" : "-fp", path, NULL };
    g_autoptr(GError) ignored = NULL;
    return disk_file >= 0 && (process_run(argv, NULL, 0, &ignored) || process_run(argv, NULL, 0, error));
}

int disk_mount(const Disk *disk, GError **error)
{
    auto_fd context = fsopen("ext4", FSOPEN_CLOEXEC);
    /* Without noinit_itable, an idle disk would keep changing. */
    gboolean created = context >= 0 &&
                       fsconfig(context, FSCONFIG_SET_STRING, "source", disk->device_path, 0) == 0 &&
                       fsconfig(context, FSCONFIG_SET_FLAG, "noinit_itable", NULL, 0) == 0 &&
                       fsconfig(context, FSCONFIG_SET_FLAG, "no_prefetch_block_bitmaps", NULL, 0) == 0 &&
                       fsconfig(context, FSCONFIG_SET_STRING, "errors", "remount-ro", 0) == 0 &&
                       fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0;
    /* With access times, reading a file would change the disk, and call for a snapshot. */
    int mount = created ? fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_NOATIME) : -1;
    if (mount < 0) {
        gboolean damaged =
            errno == EINVAL || errno == EUCLEAN || errno == EBADMSG || errno == EIO || errno == ENOSPC;
        error_set_errno(error, "mount %s", disk->file_path);
        if (damaged)
            error_recode(error, ERR_DAMAGED);
    }
    return mount;
}

static gboolean identify(Disk *disk, int device, GError **error)
{
    struct loop_info64 status;
    if (ioctl(device, LOOP_GET_STATUS64, &status) < 0 || ioctl(device, BLKGETDISKSEQ, &disk->sequence) < 0)
        return fail_errno(error, "ask about %s", disk->device_path);
    disk->number = status.lo_number;
    return TRUE;
}

static gboolean open_root(Disk *disk, GError **error)
{
    auto_fd mount = disk_mount(disk, error);
    return mount >= 0 && ((disk->root = openat(mount, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC)) >= 0 ||
                          fail_errno(error, "open the root of %s", disk->file_path));
}

/* Leaves `root` closed if the disk file is on no device. The link may be from before a reboot, so the device
 * that it names may now belong to another disk. */
static gboolean find_device(void *arg, GError **error)
{
    Disk *disk = arg;
    struct stat disk_file;
    struct loop_info64 status;
    disk->device_path = g_file_read_link(disk->link_path, NULL);
    auto_fd device = disk->device_path ? open(disk->device_path, O_RDONLY | O_CLOEXEC) : -1;
    gboolean is_attached = device >= 0 && stat(disk->file_path, &disk_file) == 0 &&
                           ioctl(device, LOOP_GET_STATUS64, &status) == 0 &&
                           status.lo_device == disk_file.st_dev && status.lo_inode == disk_file.st_ino;
    return !is_attached || (identify(disk, device, error) && open_root(disk, error));
}

typedef struct {
    Disk *disk;
    int disk_file;
    const char *folder;
    const Tracker *tracker;
} Attaching;

/* The free device is anyone's until it is configured. */
static int configure_free_device(Disk *disk, int disk_file, GError **error)
{
    static GMutex mutex;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&mutex);
    struct loop_config config = { .fd = disk_file,
                                  .block_size = BLOCK_BYTES,
                                  .info.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO };
    auto_fd control = open("/dev/loop-control", O_RDWR | O_CLOEXEC);
    for (int attempt = 0, number; control >= 0 && (number = ioctl(control, LOOP_CTL_GET_FREE)) >= 0;
         attempt++) {
        g_free(disk->device_path);
        disk->device_path = g_strdup_printf("/dev/loop%d", number);
        auto_fd device = open(disk->device_path, O_RDWR | O_CLOEXEC);
        if (device >= 0 && ioctl(device, LOOP_CONFIGURE, &config) == 0)
            return g_steal_fd(&device);
        if ((errno != EBUSY && errno != ENXIO) || attempt == ATTACH_ATTEMPTS)
            break;
        g_usleep(attempt * 100UL);
    }
    error_set_errno(error, "attach %s to a loop device", disk->file_path);
    return -1;
}

static gboolean attach_device(void *arg, GError **error)
{
    const Attaching *attaching = arg;
    Disk *disk = attaching->disk;
    auto_fd device = configure_free_device(disk, attaching->disk_file, error);
    if (device < 0)
        return FALSE;
    unlink(disk->link_path);
    if (symlink(disk->device_path, disk->link_path) < 0)
        return fail_errno(error, "make %s", disk->link_path);
    return identify(disk, device, error) &&
           changes_watch(attaching->tracker, attaching->folder, attaching->disk_file, disk->sequence,
                         error) &&
           open_root(disk, error);
}

static void name_files(Disk *disk, const char *folder)
{
    g_free(disk->file_path);
    g_free(disk->link_path);
    disk->file_path = g_build_filename(folder, DISK_FILE, NULL);
    disk->link_path = g_build_filename(folder, DEVICE_LINK, NULL);
}

static Disk *disk_new(const char *folder)
{
    Disk *disk = g_memdup2(&(Disk){ .root = -1 }, sizeof *disk);
    name_files(disk, folder);
    return disk;
}

gboolean disk_move(Disk *disk, const char *folder, GError **error)
{
    g_autofree char *old = g_path_get_dirname(disk->file_path);
    if (!pooled_rename(old, folder, error))
        return FALSE;
    name_files(disk, folder);
    return TRUE;
}

Disk *disk_find(const char *folder, GError **error)
{
    Disk *disk = disk_new(folder);
    if (!loop_offload(find_device, disk, error) || disk->root < 0)
        g_clear_pointer(&disk, disk_free);
    return disk;
}

Disk *disk_attach(const char *folder, const Tracker *tracker, GError **error)
{
    Disk *disk = disk_find(folder, error);
    if (disk || *error)
        return disk;
    disk = disk_new(folder);
    auto_fd disk_file = lock_file(disk->file_path, 0, error);
    if (disk_file < 0 && error_is(*error, ERR_NOT_FOUND))
        error_recode(error, ERR_DAMAGED);
    if (disk_file < 0 ||
        !loop_offload(
            attach_device,
            &(Attaching){ .disk = disk, .disk_file = disk_file, .folder = folder, .tracker = tracker },
            error))
        g_clear_pointer(&disk, disk_free);
    return disk;
}

/* The last close unmounts, which writes out all that is dirty. */
static gboolean close_root(void *disk, GError **error)
{
    fd_clear(&((Disk *)disk)->root);
    return TRUE;
}

void disk_free(Disk *disk)
{
    g_autoptr(GError) ignored = NULL;
    if (disk->root >= 0)
        loop_offload(close_root, disk, &ignored);
    g_free(disk->file_path);
    g_free(disk->link_path);
    g_free(disk->device_path);
    g_free(disk);
}

uint64_t disk_used_bytes(const Disk *disk)
{
    struct statvfs status;
    return fstatvfs(disk->root, &status) == 0 ? (status.f_blocks - status.f_bfree) * status.f_frsize : 0;
}

GBytes *disk_read_file(const Disk *disk, const char *name, size_t limit_bytes, GError **error)
{
    auto_fd file = openat(disk->root, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (file < 0)
        error_set_errno(error, "open %s on the disk", name);
    return file < 0 ? NULL : fd_read_to_end(file, name, limit_bytes, error);
}

unsigned disk_slot(const Disk *disk)
{
    return disk->number;
}

TrackedDisk disk_tracked(const Disk *disk, const char *folder, const Tracker *tracker)
{
    return (TrackedDisk){ .tracker = tracker,
                          .folder = folder,
                          .device = disk->sequence,
                          .size_bytes = disk_file_status(folder).st_size };
}

void disk_forget_changes(const Disk *disk, const Tracker *tracker)
{
    if (tracker)
        tracker_forget(tracker, disk->sequence);
}

int disk_open_for_reading(const Disk *disk, GError **error)
{
    return pooled_open(disk->file_path, O_RDONLY | O_DIRECT, error);
}

gboolean disk_check(const Disk *disk, GError **error)
{
    g_autofree char *path = g_strdup_printf("/sys/fs/ext4/loop%u/errors_count", disk->number);
    g_autofree char *count = file_read_text(path, error);
    return count && ((g_str_equal(count, "0") && !disk->has_lost_writes) ||
                     fail(error, ERR_DAMAGED, "the disk has had I/O errors"));
}

/* `cause` is the errno of what was done, or zero. A loop device passes on that the host's disk is full. */
static gboolean check_sound(Disk *disk, int cause, const char *doing, GError **error)
{
    if (cause == EIO || cause == EROFS || cause == ENOSPC)
        disk->has_lost_writes = TRUE;
    if (!disk_check(disk, error))
        return FALSE;
    errno = cause;
    return !cause || fail_errno(error, "%s the disk", doing);
}

static gboolean flush(void *arg, GError **error)
{
    Disk *disk = arg;
    return check_sound(disk, syncfs(disk->root) == 0 ? 0 : errno, "flush", error);
}

gboolean disk_flush(Disk *disk, GError **error)
{
    return loop_offload(flush, disk, error);
}

gboolean disk_trim_free_blocks(const Disk *disk, GError **error)
{
    return ioctl(disk->root, FITRIM, &(TrimRange){ 0, UINT64_MAX }) == 0 ||
           fail_errno(error, "trim the disk");
}

static gboolean trim(void *arg, GError **error)
{
    const Disk *disk = arg;
    return disk_trim_free_blocks(disk, error) &&
           (ioctl(disk->root, EXT4_IOC_CHECKPOINT, &(uint32_t){ CHECKPOINT_AND_DISCARD }) == 0 ||
            fail_errno(error, "trim the disk's journal"));
}

gboolean disk_trim(Disk *disk, GError **error)
{
    return loop_offload(trim, disk, error);
}

static gboolean freeze(void *arg, GError **error)
{
    Disk *disk = arg;
    return check_sound(disk, ioctl(disk->root, FIFREEZE, 0) == 0 || errno == EBUSY ? 0 : errno, "freeze",
                       error);
}

gboolean disk_freeze(Disk *disk, GError **error)
{
    return loop_offload(freeze, disk, error);
}

static gboolean thaw(void *disk, GError **error)
{
    return ioctl(((Disk *)disk)->root, FITHAW, 0) == 0 || errno == EINVAL /* It was not frozen. */ ||
           fail_errno(error, "thaw the disk");
}

gboolean disk_thaw(Disk *disk, GError **error)
{
    return loop_offload(thaw, disk, error);
}
