#include "common/base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <unistd.h>

#include "common/base/text.h"
#include "proto/limits.h"

void fd_clear(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

gboolean fd_write_all(int fd, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = TEMP_FAILURE_RETRY(write(fd, (const char *)data + done, size - done));
        if (count < 0)
            return FALSE;
        done += count;
    }
    return TRUE;
}

gboolean fd_pwrite_all(int fd, const void *data, size_t size, off_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = pwrite(fd, (const char *)data + done, size - done, offset + (off_t)done);
        if (count < 0)
            return FALSE;
        done += count;
    }
    return TRUE;
}

gboolean fd_pread_all(int fd, void *data, size_t size, off_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(fd, (char *)data + done, size - done, offset + (off_t)done);
        if (count == 0)
            errno = ENODATA;
        if (count <= 0)
            return FALSE;
        done += count;
    }
    return TRUE;
}

GBytes *fd_read_to_end(int fd, const char *name, size_t limit_bytes, GError **error)
{
    g_autoptr(GString) data = g_string_new(NULL);
    for (;;) {
        size_t used = data->len, room = CLAMP(used, 4 * KIB, MIB);
        g_string_set_size(data, used + room);
        ssize_t count = TEMP_FAILURE_RETRY(read(fd, data->str + used, room));
        if (count < 0) {
            error_set_errno(error, "read %s", name);
            return NULL;
        }
        g_string_truncate(data, used + count);
        if (count == 0)
            return g_string_free_to_bytes(g_steal_pointer(&data));
        if (data->len > limit_bytes) {
            g_autofree char *limit = size_format(limit_bytes);
            error_set(error, ERR_INVALID, "%s is larger than the limit of %s", name, limit);
            return NULL;
        }
    }
}

GBytes *file_read(const char *path, size_t limit_bytes, GError **error)
{
    auto_fd fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        error_set_errno(error, "open %s", path);
        return NULL;
    }
    return fd_read_to_end(fd, path, limit_bytes, error);
}

static char *text_of(GBytes *taken, const char *name, GError **error)
{
    static const char mark[] = "\xef\xbb\xbf";
    g_autoptr(GBytes) bytes = taken;
    if (!bytes)
        return NULL;
    const char *text = g_bytes_get_data(bytes, NULL);
    if (strlen(text) == g_bytes_get_size(bytes))
        return g_strstrip(g_strdup(g_str_has_prefix(text, mark) ? text + strlen(mark) : text));
    error_set(error, ERR_INVALID, "%s has NUL bytes; it must be text in UTF-8", name);
    return NULL;
}

char *fd_read_text(int fd, const char *name, GError **error)
{
    return text_of(fd_read_to_end(fd, name, MIB, error), name, error);
}

char *file_read_text(const char *path, GError **error)
{
    return text_of(file_read(path, MIB, error), path, error);
}

gboolean file_replace(const char *path, const void *data, size_t size, GError **error)
{
    return g_file_set_contents_full(
        path, data, (gssize)size, G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE, 0600, error);
}

/* GLib 2.74 cannot do this: without fsync it writes in place, and does not truncate. */
gboolean file_replace_quickly(const char *path, Binary data, mode_t mode, GError **error)
{
    g_autofree char *draft = g_strconcat(path, ".draft", NULL);
    auto_fd fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode);
    return (fd >= 0 && fd_write_all(fd, data.data, data.len) && rename(draft, path) == 0) ||
           fail_errno(error, "write %s", path);
}

gboolean path_sync(const char *path, GError **error)
{
    auto_fd fd = open(path, O_RDONLY | O_CLOEXEC);
    return (fd >= 0 && fsync(fd) == 0) || fail_errno(error, "sync %s", path);
}

gboolean tree_install(const char *draft, const char *path, GError **error)
{
    auto_fd fd = open(draft, O_RDONLY | O_CLOEXEC);
    return (fd >= 0 && syncfs(fd) == 0 && rename(draft, path) == 0) || fail_errno(error, "install %s", path);
}

gboolean folder_make(const char *path, mode_t mode, GError **error)
{
    return g_mkdir_with_parents(path, (int)mode) == 0 || fail_errno(error, "make the folder %s", path);
}

static int is_named(const struct dirent *entry)
{
    return !g_str_equal(entry->d_name, ".") && !g_str_equal(entry->d_name, "..");
}

static int compare_entries(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

GStrv folder_list(const char *path, GError **error)
{
    struct dirent **entries = NULL;
    int count = scandir(path, &entries, is_named, compare_entries);
    if (count < 0 && errno != ENOENT) {
        error_set_errno(error, "list %s", path);
        return NULL;
    }
    GStrv names = g_new0(char *, MAX(count, 0) + 1);
    for (int i = 0; i < count; i++) {
        names[i] = g_strdup(entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return names;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    return remove(path) == 0 || errno == ENOENT ? 0 : -1;
}

gboolean tree_remove(const char *path, GError **error)
{
    return nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT) == 0 || errno == ENOENT ||
           fail_errno(error, "remove %s", path);
}
