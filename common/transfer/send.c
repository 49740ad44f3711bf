#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/transfer/transfer.h"

/* A file that has been sent, and has other names. */
typedef struct {
    dev_t device;
    ino_t inode;
    char path[];
} Original;

typedef struct {
    const char *root;
    bool recursive;
    uint64_t offset;
    const Sink *sink;
    Fault *fault;
    void *originals;
    char path[PATH_MAX], target[PATH_MAX], chunk[TRANSFER_CHUNK_BYTES];
} Sender;

static bool send_entry(Sender *sender, int folder, const char *name, int depth);

static bool fail_as(const Sender *sender, int cause, const char *problem)
{
    return fault_set(sender->fault, cause, sender->root, sender->path, problem);
}

/* It may have been replaced by a FIFO since it was looked at. */
static int open_entry(int folder, const char *name, int depth, int flags)
{
    return openat(folder, name,
                  O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY | (depth ? O_NOFOLLOW : 0) | flags);
}

static int compare_originals(const void *first, const void *second)
{
    const Original *a = first, *b = second;
    if (a->device != b->device)
        return a->device < b->device ? -1 : 1;
    return a->inode < b->inode ? -1 : a->inode > b->inode;
}

/* Returns the path under which the file was already sent, or NULL. If there is no memory to record a path,
 * the file is sent again. */
static const char *find_original(Sender *sender, const struct stat *status)
{
    size_t size = strlen(sender->path) + 1;
    Original *own = malloc(sizeof *own + size);
    if (!own)
        return NULL;
    *own = (Original){ .device = status->st_dev, .inode = status->st_ino };
    memcpy(own->path, sender->path, size);
    Original *const *found = tsearch(own, &sender->originals, compare_originals);
    if (found && *found == own)
        return NULL;
    free(own);
    return found ? (*found)->path : NULL;
}

/* Sends the file to its end, even if its size has changed. */
static bool send_content(Sender *sender, int fd)
{
    if (sender->offset && lseek(fd, (off_t)sender->offset, SEEK_SET) < 0)
        return fail_as(sender, errno, NULL);
    for (ssize_t size; (size = read(fd, sender->chunk, sizeof sender->chunk));) {
        if (size < 0)
            return fail_as(sender, errno, NULL);
        if (!sender->sink->data(sender->sink->context, sender->chunk, size))
            return false;
    }
    return true;
}

static bool send_children(Sender *sender, DIR *folder, int depth)
{
    size_t length = strlen(sender->path), room = sizeof sender->path - length;
    for (const struct dirent *child; errno = 0, (child = readdir(folder)); sender->path[length] = '\0') {
        if (strcmp(child->d_name, ".") == 0 || strcmp(child->d_name, "..") == 0)
            continue;
        if ((size_t)snprintf(sender->path + length, room, "%s%s", length ? "/" : "", child->d_name) >= room)
            return fail_as(sender, ENAMETOOLONG, NULL);
        if (!send_entry(sender, dirfd(folder), child->d_name, depth + 1))
            return false;
    }
    return !errno || fail_as(sender, errno, NULL);
}

/* An entry that has disappeared since its folder was read is skipped. */
static bool skip_if_gone(const Sender *sender, int depth)
{
    return (depth && errno == ENOENT) || fail_as(sender, errno, NULL);
}

static bool send_folder(Sender *sender, const FileEntry *entry, int parent, const char *name, int depth)
{
    if (!sender->recursive || sender->offset)
        return fail_as(sender, EISDIR, NULL);
    if (depth >= TRANSFER_DEPTH)
        return fail_as(sender, ELOOP, "folders are nested deeper than the limit of 256");
    int fd = open_entry(parent, name, depth, O_DIRECTORY);
    DIR *folder = fd >= 0 ? fdopendir(fd) : NULL;
    bool ok = folder
                  ? sender->sink->entry(sender->sink->context, entry) && send_children(sender, folder, depth)
                  : skip_if_gone(sender, depth);
    if (folder)
        closedir(folder);
    else if (fd >= 0)
        close(fd);
    return ok;
}

static bool send_entry(Sender *sender, int folder, const char *name, int depth)
{
    const Sink *sink = sender->sink;
    struct stat status;
    FileEntry entry;
    if (!file_describe(folder, name, !depth, &entry, sender->target, &status))
        return skip_if_gone(sender, depth);
    entry.path = sender->path;
    if (entry.kind == ENTRY_FOLDER)
        return send_folder(sender, &entry, folder, name, depth);
    if (entry.kind != ENTRY_FILE)
        return depth ? sink->entry(sink->context, &entry) : fail_as(sender, EINVAL, "not a file or a folder");

    int fd = open_entry(folder, name, depth, 0);
    if (fd < 0)
        return skip_if_gone(sender, depth);
    const char *original = status.st_nlink > 1 ? find_original(sender, &status) : NULL;
    if (original) {
        entry.kind = ENTRY_HARD_LINK;
        entry.target = original;
    }
    bool ok = sink->entry(sink->context, &entry) && (original || send_content(sender, fd));
    close(fd);
    return ok;
}

bool transfer_send(const char *root, bool recursive, uint64_t offset, const Sink *sink, Fault *fault)
{
    Sender *sender = malloc(sizeof *sender);
    if (!sender)
        return fault_set(fault, ENOMEM, root, "", NULL);
    *sender =
        (Sender){ .root = root, .recursive = recursive, .offset = offset, .sink = sink, .fault = fault };
    bool ok = send_entry(sender, AT_FDCWD, root, 0);
    tdestroy(sender->originals, free);
    free(sender);
    return ok;
}
