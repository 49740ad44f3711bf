/* No process of the sandbox runs, so its files stay as they are found, and no link among them is followed.
 * The disk's mark changes last, so a run that is cut short is repeated. */
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <limits.h>
#include <linux/openat2.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "nodeagent/launcher/launcher.h"

#define LIMIT_ACCOUNTS_BYTES (16 << 20)

/* The last two are the user's own, as the disk and as the new image have it. */
static char homes[][PATH_MAX] = { "/root", "/home", "", "" };
/* Made by a launch, and not by the runner. */
static const char *const mount_points[] = { "/dev", "/opt", SANDBOX_CODE, "/proc",      "/run",
                                            "/sys", "/tmp", "/usr",       "/workspace", NULL };

static struct {
    char text[RESETS_BYTES];
    size_t size, count;
} resets;

static bool is_among(const char *path, const char *const *list)
{
    while (*list && strcmp(*list, path) != 0)
        list++;
    return *list != NULL;
}

static void find_home(const char *root, const char *user, char home[PATH_MAX])
{
    struct open_how how = { O_RDONLY | O_NONBLOCK | O_CLOEXEC, 0, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS };
    struct stat status;
    int top = open(root, O_PATH | O_CLOEXEC);
    int fd = (int)syscall(SYS_openat2, top, "etc/passwd", &how, sizeof how);
    bool is_plain = fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
                    status.st_size < LIMIT_ACCOUNTS_BYTES;
    FILE *file = is_plain ? fdopen(fd, "r") : NULL;
    size_t length = strcspn(user, ":");
    for (const struct passwd *entry; file && !*home && (entry = fgetpwent(file));) {
        char number[16];
        snprintf(number, sizeof number, "%u", entry->pw_uid);
        const char *name = strspn(user, "0123456789") == length ? number : entry->pw_name;
        if (strlen(name) == length && strncmp(name, user, length) == 0)
            snprintf(home, PATH_MAX, "%s", entry->pw_dir);
    }
    for (length = strlen(home); length && home[length - 1] == '/';) /* All of the root is no home. */
        home[--length] = '\0';
    if (file)
        fclose(file);
    else if (fd >= 0)
        close(fd);
    close(top);
}

static bool is_in_a_home(const char *path)
{
    for (size_t i = 0, length; i < sizeof homes / sizeof *homes; i++)
        if ((length = strlen(homes[i])) && strncmp(path, homes[i], length) == 0 &&
            (!path[length] || path[length] == '/'))
            return true;
    return false;
}

static void note(char letter, const char *prefix, const char *path)
{
    size_t room = sizeof resets.text - resets.size;
    size_t length = snprintf(resets.text + resets.size, room, "%c%s%s", letter, prefix, path);
    if (resets.count++ < RESETS_LISTED && length < room)
        resets.size += length + 1;
}

/* A folder is listed only if nothing in it is. */
static void reset_entry(FTSENT *entry, const char *prefix, const char *path)
{
    const struct stat *status = entry->fts_statp;
    if (S_ISCHR(status->st_mode) && !status->st_rdev) /* The overlay's whiteout. */
        note(RESET_DELETED, prefix, path);
    else if (entry->fts_info != FTS_DP || (!entry->fts_number && (*prefix || !is_among(path, mount_points))))
        note(RESET_CHANGED, prefix, path);
    entry->fts_parent->fts_number = true;
    if (remove(entry->fts_accpath) < 0 && errno != ENOTEMPTY) /* It leads to a home. */
        err(EXIT_FAILURE, "reset %s%.200s", prefix, path);
}

/* A folder of the image that was moved here is only a pointer, and will show what the new image has. */
static void keep_entry(FTSENT *entry, const char *path)
{
    if (entry->fts_info == FTS_D && lgetxattr(entry->fts_accpath, "trusted.overlay.redirect", NULL, 0) > 0)
        note(RESET_CHANGED, "", path);
    entry->fts_parent->fts_number = true;
}

static void reset_layer(char *layer, const char *prefix)
{
    FTS *walk = fts_open((char *[]){ layer, NULL }, FTS_PHYSICAL, NULL);
    for (FTSENT *entry; walk && (errno = 0, entry = fts_read(walk));) {
        const char *path = entry->fts_path + strlen(layer);
        if (entry->fts_errno)
            errx(EXIT_FAILURE, "reset %s%.200s: %s", prefix, path, strerror(entry->fts_errno));
        if (!*prefix && is_in_a_home(path))
            keep_entry(entry, path);
        else if (*path && entry->fts_info != FTS_D)
            reset_entry(entry, prefix, path);
    }
    must(errno ? -1 : fts_close(walk), "reset the changes to the old image");
}

void rebase_write_report(int disk)
{
    int fd = resets.count ? openat(disk, DISK_RESETS, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666) : -1;
    FILE *file = fd >= 0 ? fdopen(fd, "w") : NULL;
    if (file) {
        fprintf(file, "%zu%c", resets.count, '\0');
        fwrite(resets.text, 1, resets.size, file);
        fclose(file);
    }
}

void rebase_disk(int disk, char *const *arguments)
{
    const char *digest = arguments[LAUNCH_ARG_DIGEST];
    char present[128] = "";
    if (readlinkat(disk, DISK_IMAGE, present, sizeof present - 1) < 0 && errno != ENOENT)
        err(EXIT_FAILURE, "read the disk's mark");
    if (strcmp(present, digest) == 0)
        return;
    int stage = open(".", O_PATH | O_CLOEXEC);
    must(fchdir(disk), "enter the disk");
    find_home(DISK_ROOT_UPPER, arguments[LAUNCH_ARG_USER], homes[2]);
    find_home(arguments[LAUNCH_ARG_IMAGE], arguments[LAUNCH_ARG_USER], homes[3]);
    reset_layer(DISK_ROOT_UPPER, "");
    if (access(DISK_USR_UPPER, F_OK) == 0)
        reset_layer(DISK_USR_UPPER, "/usr");
    unlink(DISK_RESETS);
    unlink(DISK_IMAGE);
    must(*digest ? symlink(digest, DISK_IMAGE) : 0, "mark the disk");
    must(fchdir(stage), "leave the disk");
    close(stage);
}
