#include "nodeagent/host/volume.h"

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
#include "nodeagent/host/changes.h"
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

#define IMAGE_FILE "disk.img"
#define DEVICE_LINK "device"
#define BLOCK_BYTES 4096
#define DETACH_TIMEOUT_MS 60000
#define ATTACH_ATTEMPTS 100

struct Volume {
    char *image_path, *link_path, *device_path;
    unsigned number;
    uint64_t sequence;
    int root; /* Of the file system, which it keeps mounted. */
    /* The kernel reports a failed write of file data to one flush only. */
    _Atomic gboolean has_lost_writes;
};

/* A loop device keeps the open file that it was given, and with it this lock. */
static int lock_image(const char *path, int flags, GError **error)
{
    auto_fd image = pooled_open(path, O_RDWR | flags, error);
    if (image < 0)
        return -1;
    for (int64_t deadline = deadline_in(DETACH_TIMEOUT_MS); flock(image, LOCK_EX | LOCK_NB) < 0;
         coro_park(deadline_in(1))) {
        if (deadline_passed(deadline)) {
            error_set(error, ERR_UNAVAILABLE, "%s is still mounted somewhere", path);
            return -1;
        }
    }
    return g_steal_fd(&image);
}

int volume_open_image(const char *folder, GError **error)
{
    g_autofree char *path = g_build_filename(folder, IMAGE_FILE, NULL);
    return lock_image(path, O_CREAT, error);
}

struct stat volume_image_status(const char *folder)
{
    g_autofree char *path = g_build_filename(folder, IMAGE_FILE, NULL);
    struct stat status = { 0 };
    stat(path, &status);
    return status;
}

static gboolean has_image(void *folder, GError **error)
{
    return volume_image_status(folder).st_size > 0;
}

gboolean volume_has_image(const char *folder)
{
    return loop_offload(has_image, (void *)folder, NULL);
}

gboolean volume_sync_image(const char *folder, GError **error)
{
    g_autofree char *path = g_build_filename(folder, IMAGE_FILE, NULL);
    return path_sync(path, error);
}

/* e2fsck also exits with a status other than zero when it has mended all that it found, so a second run
 * tells. */
gboolean volume_repair(const char *folder, gboolean may_drop_files, GError **error)
{
    g_autofree char *path = g_build_filename(folder, IMAGE_FILE, NULL);
    auto_fd image = lock_image(path, 0, error);
    const char *argv[] = { "/sbin/e2fsck", may_drop_files ? "-fy" : "-fp", path, NULL };
    return image >= 0 && (process_run(argv, NULL, 0, NULL) || process_run(argv, NULL, 0, error));
}

int volume_mount(const Volume *volume, GError **error)
{
    auto_fd context = fsopen("ext4", FSOPEN_CLOEXEC);
    /* Without noinit_itable, an idle disk would keep changing. */
    gboolean created = context >= 0 &&
                       fsconfig(context, FSCONFIG_SET_STRING, "source", volume->device_path, 0) == 0 &&
                       fsconfig(context, FSCONFIG_SET_FLAG, "noinit_itable", NULL, 0) == 0 &&
                       fsconfig(context, FSCONFIG_SET_FLAG, "no_prefetch_block_bitmaps", NULL, 0) == 0 &&
                       fsconfig(context, FSCONFIG_SET_STRING, "errors", "remount-ro", 0) == 0 &&
                       fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0;
    /* With access times, reading a file would change the disk, and call for a snapshot. */
    int mount = created ? fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_NOATIME) : -1;
    if (mount < 0) {
        gboolean damaged =
            errno == EINVAL || errno == EUCLEAN || errno == EBADMSG || errno == EIO || errno == ENOSPC;
        error_set_errno(error, "mount %s", volume->image_path);
        if (damaged)
            error_recode(error, ERR_DAMAGED);
    }
    return mount;
}

static gboolean identify(Volume *volume, int device, GError **error)
{
    struct loop_info64 status;
    if (ioctl(device, LOOP_GET_STATUS64, &status) < 0 || ioctl(device, BLKGETDISKSEQ, &volume->sequence) < 0)
        return fail_errno(error, "ask about %s", volume->device_path);
    volume->number = status.lo_number;
    return TRUE;
}

static gboolean open_root(Volume *volume, GError **error)
{
    auto_fd mount = volume_mount(volume, error);
    return mount >= 0 && ((volume->root = openat(mount, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC)) >= 0 ||
                          fail_errno(error, "open the root of %s", volume->image_path));
}

/* The link may be from before a reboot, and the device now be another's. */
static gboolean find_device(void *arg, GError **error)
{
    Volume *volume = arg;
    struct stat image;
    struct loop_info64 status;
    volume->device_path = g_file_read_link(volume->link_path, NULL);
    auto_fd device = volume->device_path ? open(volume->device_path, O_RDONLY | O_CLOEXEC) : -1;
    return device >= 0 && stat(volume->image_path, &image) == 0 &&
           ioctl(device, LOOP_GET_STATUS64, &status) == 0 && status.lo_device == image.st_dev &&
           status.lo_inode == image.st_ino && identify(volume, device, error) && open_root(volume, error);
}

typedef struct {
    Volume *volume;
    int image;
    const char *folder;
    const Tracker *tracker;
} Attaching;

/* The free device is anyone's until it is configured. */
static int configure_free_device(Volume *volume, int image, GError **error)
{
    static GMutex turn;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&turn);
    struct loop_config config = { image, BLOCK_BYTES,
                                  .info.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO };
    auto_fd control = open("/dev/loop-control", O_RDWR | O_CLOEXEC);
    for (int attempt = 0, number; control >= 0 && (number = ioctl(control, LOOP_CTL_GET_FREE)) >= 0;
         attempt++) {
        g_free(volume->device_path);
        volume->device_path = g_strdup_printf("/dev/loop%d", number);
        auto_fd device = open(volume->device_path, O_RDWR | O_CLOEXEC);
        if (device >= 0 && ioctl(device, LOOP_CONFIGURE, &config) == 0)
            return g_steal_fd(&device);
        if ((errno != EBUSY && errno != ENXIO) || attempt == ATTACH_ATTEMPTS)
            break;
        g_usleep(attempt * 100UL);
    }
    error_set_errno(error, "attach %s to a loop device", volume->image_path);
    return -1;
}

static gboolean attach_device(void *arg, GError **error)
{
    const Attaching *attaching = arg;
    Volume *volume = attaching->volume;
    auto_fd device = configure_free_device(volume, attaching->image, error);
    if (device < 0)
        return FALSE;
    unlink(volume->link_path);
    if (symlink(volume->device_path, volume->link_path) < 0)
        return fail_errno(error, "make %s", volume->link_path);
    return identify(volume, device, error) &&
           changes_watch(attaching->tracker, attaching->folder, attaching->image, volume->sequence, error) &&
           open_root(volume, error);
}

static void name_files(Volume *volume, const char *folder)
{
    g_free(volume->image_path);
    g_free(volume->link_path);
    volume->image_path = g_build_filename(folder, IMAGE_FILE, NULL);
    volume->link_path = g_build_filename(folder, DEVICE_LINK, NULL);
}

static Volume *volume_new(const char *folder)
{
    Volume *volume = g_memdup2(&(Volume){ .root = -1 }, sizeof *volume);
    name_files(volume, folder);
    return volume;
}

gboolean volume_move(Volume *volume, const char *folder, GError **error)
{
    g_autofree char *old = g_path_get_dirname(volume->image_path);
    if (!pooled_rename(old, folder, error))
        return FALSE;
    name_files(volume, folder);
    return TRUE;
}

Volume *volume_find(const char *folder, GError **error)
{
    Volume *volume = volume_new(folder);
    if (!loop_offload(find_device, volume, error))
        g_clear_pointer(&volume, volume_free);
    return volume;
}

Volume *volume_attach(const char *folder, const Tracker *tracker, GError **error)
{
    Volume *volume = volume_find(folder, error);
    if (volume || *error)
        return volume;
    volume = volume_new(folder);
    auto_fd image = lock_image(volume->image_path, 0, error);
    if (image < 0 && error_is(*error, ERR_NOT_FOUND))
        error_recode(error, ERR_DAMAGED);
    if (image < 0 || !loop_offload(attach_device, &(Attaching){ volume, image, folder, tracker }, error))
        g_clear_pointer(&volume, volume_free);
    return volume;
}

/* The last close unmounts, which writes out all that is dirty. */
static gboolean close_root(void *volume, GError **error)
{
    fd_clear(&((Volume *)volume)->root);
    return TRUE;
}

void volume_free(Volume *volume)
{
    if (volume->root >= 0)
        loop_offload(close_root, volume, NULL);
    g_free(volume->image_path);
    g_free(volume->link_path);
    g_free(volume->device_path);
    g_free(volume);
}

uint64_t volume_used_bytes(const Volume *volume)
{
    struct statvfs status;
    return fstatvfs(volume->root, &status) == 0 ? (status.f_blocks - status.f_bfree) * status.f_frsize : 0;
}

GBytes *volume_read_file(const Volume *volume, const char *name, size_t limit_bytes, GError **error)
{
    auto_fd file = openat(volume->root, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (file < 0)
        error_set_errno(error, "open %s on the disk", name);
    return file < 0 ? NULL : fd_read_to_end(file, name, limit_bytes, error);
}

unsigned volume_number(const Volume *volume)
{
    return volume->number;
}

uint64_t volume_sequence(const Volume *volume)
{
    return volume->sequence;
}

int volume_read_image(const Volume *volume, GError **error)
{
    return pooled_open(volume->image_path, O_RDONLY | O_DIRECT, error);
}

gboolean volume_check(const Volume *volume, GError **error)
{
    g_autofree char *path = g_strdup_printf("/sys/fs/ext4/loop%u/errors_count", volume->number);
    g_autofree char *count = file_read_text(path, error);
    return count && ((g_str_equal(count, "0") && !volume->has_lost_writes) ||
                     fail(error, ERR_DAMAGED, "the disk has had I/O errors"));
}

/* `cause` is the errno of what was done, or zero. A loop device passes on that the host's disk is full. */
static gboolean check_sound(Volume *volume, int cause, const char *doing, GError **error)
{
    if (cause == EIO || cause == EROFS || cause == ENOSPC)
        volume->has_lost_writes = TRUE;
    if (!volume_check(volume, error))
        return FALSE;
    errno = cause;
    return !cause || fail_errno(error, "%s the disk", doing);
}

static gboolean flush(void *arg, GError **error)
{
    Volume *volume = arg;
    return check_sound(volume, syncfs(volume->root) == 0 ? 0 : errno, "flush", error);
}

gboolean volume_flush(Volume *volume, GError **error)
{
    return loop_offload(flush, volume, error);
}

gboolean volume_trim_free_blocks(const Volume *volume, GError **error)
{
    return ioctl(volume->root, FITRIM, &(TrimRange){ 0, UINT64_MAX }) == 0 ||
           fail_errno(error, "trim the disk");
}

static gboolean trim(void *arg, GError **error)
{
    const Volume *volume = arg;
    return volume_trim_free_blocks(volume, error) &&
           (ioctl(volume->root, EXT4_IOC_CHECKPOINT, &(uint32_t){ CHECKPOINT_AND_DISCARD }) == 0 ||
            fail_errno(error, "trim the disk's journal"));
}

gboolean volume_trim(Volume *volume, GError **error)
{
    return loop_offload(trim, volume, error);
}

static gboolean freeze(void *arg, GError **error)
{
    Volume *volume = arg;
    return check_sound(volume, ioctl(volume->root, FIFREEZE, 0) == 0 || errno == EBUSY ? 0 : errno, "freeze",
                       error);
}

gboolean volume_freeze(Volume *volume, GError **error)
{
    return loop_offload(freeze, volume, error);
}

static gboolean thaw(void *volume, GError **error)
{
    return ioctl(((Volume *)volume)->root, FITHAW, 0) == 0 || errno == EINVAL /* It was not frozen. */ ||
           fail_errno(error, "thaw the disk");
}

gboolean volume_thaw(Volume *volume, GError **error)
{
    return loop_offload(thaw, volume, error);
}
