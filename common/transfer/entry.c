#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "common/transfer/transfer.h"

/* The limit before and after 1970. A count of nanoseconds overflows not much further. */
#define LATEST_SECONDS 9000000000

bool fault_set(Fault *fault, int cause, const char *root, const char *path, const char *problem)
{
    bool has_slash = !*path || !*root || root[strlen(root) - 1] == '/';
    fault->cause = cause;
    snprintf(fault->text, sizeof fault->text, "%.400s%s%.400s: %.200s", root, has_slash ? "" : "/", path,
             problem ? problem : strerror(cause));
    return false;
}

bool file_describe(int folder, const char *name, bool follow, FileEntry *entry, char target[PATH_MAX],
                   struct stat *status)
{
    if (fstatat(folder, name, status, follow ? 0 : AT_SYMLINK_NOFOLLOW) < 0)
        return false;
    ssize_t length = S_ISLNK(status->st_mode) ? readlinkat(folder, name, target, PATH_MAX - 1) : 0;
    if (length < 0)
        return false;
    target[length] = '\0';
    EntryKind kind = S_ISREG(status->st_mode)   ? ENTRY_FILE
                     : S_ISDIR(status->st_mode) ? ENTRY_FOLDER
                     : S_ISLNK(status->st_mode) ? ENTRY_SYMLINK
                                                : ENTRY_SPECIAL;
    int64_t seconds = MAX(MIN(status->st_mtim.tv_sec, LATEST_SECONDS), -LATEST_SECONDS);
    int64_t time_ns = seconds * 1000000000 + status->st_mtim.tv_nsec;
    *entry = (FileEntry){ .path = "",
                          .target = target,
                          .kind = kind,
                          .mode = status->st_mode & ALLPERMS,
                          .uid = status->st_uid,
                          .gid = status->st_gid,
                          .size_bytes = status->st_size,
                          .modify_time_ns = time_ns ? time_ns : 1 }; /* A time of zero would mean "now". */
    return true;
}
