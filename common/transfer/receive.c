/* Each entry is created by a single name, in a folder that is held open. So no path from the stream is ever
 * resolved, except that of a hard link, which the kernel keeps below the top folder. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/transfer/transfer.h"

/* A file or a folder that is open. It gets its mode and time when it is closed. */
typedef struct {
    int fd;
    size_t path_length;
    bool is_new;
    mode_t mode;
    int64_t modify_time_ns;
} Opened;

struct Receiver {
    Fault *fault;
    mode_t mode_mask;
    char root[PATH_MAX + NAME_MAX + 2], root_name[NAME_MAX + 1];
    bool has_begun, must_be_folder;
    char path[PATH_MAX]; /* The path of the last entry. */
    /* The folder that holds the root, and then those that lead to the last entry. */
    Opened folders[TRANSFER_DEPTH + 1], file;
    size_t depth;
    char draft[NAME_MAX + 1]; /* The file's temporary name until it replaces the old file, or empty. */
    /* The file gets its temporary name only once it is complete, so no crash can leave half of it. */
    bool is_unnamed;
};

static bool fail_as(const Receiver *receiver, int cause, const char *problem)
{
    return fault_set(receiver->fault, cause, receiver->root, receiver->path, problem);
}

static bool check(const Receiver *receiver, long result)
{
    return result >= 0 || fail_as(receiver, errno, NULL);
}

static bool is_name(const char *name)
{
    return *name && strlen(name) <= NAME_MAX && !strchr(name, '/') && strcmp(name, ".") != 0 &&
           strcmp(name, "..") != 0;
}

/* Cuts the last name off a path, and returns it. */
static char *split_path(char *path, const char **folder)
{
    char *slash = strrchr(path, '/');
    *folder = !slash ? "." : slash == path ? "/" : path;
    if (slash)
        *slash = '\0';
    return slash ? slash + 1 : path;
}

static bool locate(Receiver *receiver, const char *destination, const char *name)
{
    char path[PATH_MAX];
    struct stat status;
    const char *folder = path;
    snprintf(receiver->root, sizeof receiver->root, "%.*s", PATH_MAX, destination);
    size_t length = strlen(destination);
    if (!length || length >= sizeof path || (*name && !is_name(name)))
        return fail_as(receiver, EINVAL, "not a path");
    if (!realpath(destination, path)) {
        if (errno != ENOENT)
            return fail_as(receiver, errno, NULL);
        for (; length > 1 && destination[length - 1] == '/'; length--)
            receiver->must_be_folder = true;
        snprintf(path, sizeof path, "%.*s", (int)length, destination);
        name = split_path(path, &folder);
    } else if (stat(path, &status) < 0 || !S_ISDIR(status.st_mode)) {
        name = split_path(path, &folder);
    } else if (*name) {
        snprintf(receiver->root + length, NAME_MAX + 2, "%s%s", destination[length - 1] == '/' ? "" : "/",
                 name);
    } else {
        name = ".";
    }
    if (strlen(name) > NAME_MAX)
        return fail_as(receiver, ENAMETOOLONG, NULL);
    memcpy(receiver->root_name, name, strlen(name) + 1);
    return check(receiver, receiver->folders[0].fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC));
}

Receiver *receiver_new(const char *destination, const char *name, mode_t mode_mask, Fault *fault)
{
    Receiver *receiver = calloc(1, sizeof *receiver);
    if (!receiver) {
        fault_set(fault, ENOMEM, destination, "", NULL);
        return NULL;
    }
    receiver->fault = fault;
    receiver->mode_mask = mode_mask;
    receiver->file.fd = -1;
    if (locate(receiver, destination, name))
        return receiver;
    free(receiver);
    return NULL;
}

static int parent_fd(const Receiver *receiver)
{
    return receiver->folders[receiver->depth].fd;
}

static const char *last_name(const Receiver *receiver)
{
    const char *slash = strrchr(receiver->path, '/');
    return slash ? slash + 1 : *receiver->path ? receiver->path : receiver->root_name;
}

/* ---- Closing */

static void fill_times(int64_t time_ns, struct timespec times[2])
{
    int64_t nanoseconds = (time_ns % 1000000000 + 1000000000) % 1000000000;
    times[0] = (struct timespec){ .tv_nsec = UTIME_OMIT };
    times[1] = (struct timespec){ time_ns / 1000000000 - (time_ns % 1000000000 < 0),
                                  time_ns ? nanoseconds : UTIME_OMIT };
}

static bool finish(const Receiver *receiver, Opened *opened)
{
    struct timespec times[2];
    fill_times(opened->modify_time_ns, times);
    bool ok = !opened->is_new || (check(receiver, fchmod(opened->fd, opened->mode & receiver->mode_mask)) &&
                                  check(receiver, futimens(opened->fd, times)));
    ok &= check(receiver, close(opened->fd));
    opened->fd = -1;
    return ok;
}

static bool publish(Receiver *receiver)
{
    const char *name = last_name(receiver);
    int folder = parent_fd(receiver);
    if (strcmp(receiver->draft, name) != 0) {
        if (!check(receiver, renameat(folder, receiver->draft, folder, name)))
            return false;
        /* A rename does nothing if both names already belong to the same file. */
        unlinkat(folder, receiver->draft, 0);
    }
    *receiver->draft = '\0';
    return true;
}

static bool give_name(Receiver *receiver)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", receiver->file.fd);
    receiver->is_unnamed = receiver->is_unnamed && linkat(AT_FDCWD, path, parent_fd(receiver),
                                                          receiver->draft, AT_SYMLINK_FOLLOW) < 0;
    return !receiver->is_unnamed || fail_as(receiver, errno, NULL);
}

static bool finish_file(Receiver *receiver)
{
    return receiver->file.fd < 0 ||
           (give_name(receiver) && finish(receiver, &receiver->file) && publish(receiver));
}

static bool leave_folder(Receiver *receiver)
{
    Opened *folder = &receiver->folders[receiver->depth--];
    receiver->path[folder->path_length] = '\0';
    return finish(receiver, folder);
}

bool receiver_finish(Receiver *receiver)
{
    bool ok = (receiver->has_begun || receiver_take_data(receiver, NULL, 0)) && finish_file(receiver);
    while (ok && receiver->depth)
        ok = leave_folder(receiver);
    return ok;
}

void receiver_free(Receiver *receiver)
{
    if (receiver->file.fd >= 0)
        close(receiver->file.fd);
    if (*receiver->draft && !receiver->is_unnamed)
        unlinkat(parent_fd(receiver), receiver->draft, 0);
    for (size_t i = 0; i <= receiver->depth; i++)
        close(receiver->folders[i].fd);
    free(receiver);
}

/* ---- Entries */

static bool add_folder(Receiver *receiver, const FileEntry *entry)
{
    if (receiver->depth == TRANSFER_DEPTH)
        return fail_as(receiver, ELOOP, "folders are nested deeper than the limit of 256");
    mode_t mode = entry->mode == NO_MODE ? 0755 : entry->mode;
    bool is_new = mkdirat(parent_fd(receiver), last_name(receiver), (mode & 0755) | 0700) == 0;
    if (!is_new && errno != EEXIST)
        return fail_as(receiver, errno, NULL);
    int fd = openat(parent_fd(receiver), last_name(receiver),
                    (is_new ? O_RDONLY : O_PATH) | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 && errno == ENOTDIR)
        return fail_as(receiver, errno,
                       "a file is in the way of the folder, or a link, which is not followed");
    if (fd >= 0)
        receiver->folders[++receiver->depth] = (Opened){ .fd = fd,
                                                         .path_length = strlen(receiver->path),
                                                         .is_new = is_new,
                                                         .mode = mode,
                                                         .modify_time_ns = entry->modify_time_ns };
    return check(receiver, fd);
}

/* In a new folder there is nothing to replace, so the draft has the entry's own name. */
static bool name_draft(const Receiver *receiver, char name[NAME_MAX + 1], struct stat *old)
{
    uint64_t random = 0;
    *old = (struct stat){ 0 };
    snprintf(name, NAME_MAX + 1, "%.*s", NAME_MAX, last_name(receiver));
    if (receiver->folders[receiver->depth].is_new)
        return true;
    if (fstatat(parent_fd(receiver), name, old, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISREG(old->st_mode) &&
        !S_ISLNK(old->st_mode))
        return S_ISDIR(old->st_mode) ? fail_as(receiver, EISDIR, NULL)
                                     : fail_as(receiver, EINVAL, "a device, socket or FIFO is in the way");
    if (!check(receiver, getrandom(&random, sizeof random, 0)))
        return false;
    snprintf(name, NAME_MAX + 1, ".torpor-%016" PRIx64, random);
    return true;
}

/* When root replaces a file, the file keeps its owner, unless the new file is setuid to that owner. */
static int open_file(Receiver *receiver, const FileEntry *entry, const char *name, const struct stat *old)
{
    mode_t mode = entry->mode != NO_MODE ? entry->mode : S_ISREG(old->st_mode) ? old->st_mode & 0777 : 0644;
    int fd = openat(parent_fd(receiver), ".", O_WRONLY | O_TMPFILE | O_CLOEXEC, 0600);
    receiver->is_unnamed = fd >= 0;
    if (fd < 0 && errno == EOPNOTSUPP) /* overlayfs lacks O_TMPFILE before Linux 6.10. */
        fd = openat(parent_fd(receiver), name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    receiver->file = (Opened){
        .fd = fd, .path_length = 0, .is_new = true, .mode = mode, .modify_time_ns = entry->modify_time_ns
    };
    if (fd >= 0 && S_ISREG(old->st_mode) && fchown(fd, old->st_uid, old->st_gid) == 0 &&
        old->st_uid != geteuid())
        receiver->file.mode &= 0777;
    return fd;
}

static int make_symlink(const Receiver *receiver, const FileEntry *entry, const char *name)
{
    struct timespec times[2];
    fill_times(entry->modify_time_ns, times);
    int result = symlinkat(entry->target, parent_fd(receiver), name);
    if (result == 0)
        utimensat(parent_fd(receiver), name, times, AT_SYMLINK_NOFOLLOW);
    return result;
}

static int make_hard_link(const Receiver *receiver, const FileEntry *entry, const char *name)
{
    char path[PATH_MAX];
    const char *folder = NULL;
    snprintf(path, sizeof path, "%s", entry->target);
    const char *original = split_path(path, &folder);
    struct open_how how = { O_PATH | O_DIRECTORY | O_CLOEXEC, 0, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS };
    int fd = (int)syscall(SYS_openat2, receiver->folders[1].fd, folder, &how, sizeof how);
    int result = fd < 0 ? fd : linkat(fd, original, parent_fd(receiver), name, 0), cause = errno;
    if (fd >= 0)
        close(fd);
    errno = cause;
    return result;
}

static bool add_leaf(Receiver *receiver, const FileEntry *entry)
{
    char name[NAME_MAX + 1];
    struct stat old;
    if (!name_draft(receiver, name, &old) ||
        !check(receiver, entry->kind == ENTRY_FILE      ? open_file(receiver, entry, name, &old)
                         : entry->kind == ENTRY_SYMLINK ? make_symlink(receiver, entry, name)
                                                        : make_hard_link(receiver, entry, name)))
        return false;
    memcpy(receiver->draft, name, sizeof name);
    return entry->kind == ENTRY_FILE || publish(receiver);
}

/* Closes folders until the last open one is the parent of the path. */
static bool step_to(Receiver *receiver, const char *path)
{
    const char *slash = strrchr(path, '/');
    size_t length = slash ? (size_t)(slash - path) : 0, depth = receiver->depth;
    while (depth && receiver->folders[depth].path_length != length)
        depth--;
    if (!depth || slash == path || strlen(path) >= sizeof receiver->path ||
        memcmp(path, receiver->path, length) != 0 || !is_name(slash ? slash + 1 : path))
        return fault_set(receiver->fault, EINVAL, receiver->root, path,
                         "the entry does not follow the folder that holds it");
    while (receiver->depth > depth)
        if (!leave_folder(receiver))
            return false;
    memcpy(receiver->path, path, strlen(path) + 1);
    return true;
}

static bool begin(Receiver *receiver, const FileEntry *entry)
{
    receiver->has_begun = true;
    if (*entry->path || (entry->kind != ENTRY_FILE && entry->kind != ENTRY_FOLDER))
        return fail_as(receiver, EINVAL, "the first entry must be a file or a folder, with an empty path");
    return entry->kind == ENTRY_FOLDER || !receiver->must_be_folder || fail_as(receiver, ENOENT, NULL);
}

bool receiver_take_entry(Receiver *receiver, const FileEntry *entry)
{
    if (!(receiver->has_begun ? finish_file(receiver) && step_to(receiver, entry->path)
                              : begin(receiver, entry)))
        return false;
    if (entry->kind > ENTRY_SPECIAL)
        return fail_as(receiver, EINVAL, "the entry is of no known kind");
    return entry->kind == ENTRY_SPECIAL ||
           (entry->kind == ENTRY_FOLDER ? add_folder : add_leaf)(receiver, entry);
}

bool receiver_take_data(Receiver *receiver, const void *data, size_t size)
{
    if (!receiver->has_begun &&
        !receiver_take_entry(receiver,
                             &(FileEntry){ .path = "", .target = "", .kind = ENTRY_FILE, .mode = NO_MODE }))
        return false;
    if (size && receiver->file.fd < 0)
        return fail_as(receiver, EINVAL, "only a file has data");
    for (ssize_t written; size; data = (const char *)data + written, size -= written)
        if (!check(receiver, written = write(receiver->file.fd, data, size)))
            return false;
    return true;
}
