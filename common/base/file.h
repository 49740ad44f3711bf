/* Files and descriptors. Everything here blocks: from a coroutine, run what may be slow on the thread pool.
 */
#pragma once
#include <sys/types.h>

#include "common/base/message.h"

/* Closes a descriptor unless it is negative, and sets it to -1. */
void fd_clear(int *fd);
#define auto_fd __attribute__((cleanup(fd_clear))) int

/* These transfer all of the data, or return FALSE with errno set. */
gboolean fd_write_all(int fd, const void *data, size_t size);
gboolean fd_pwrite_all(int fd, const void *data, size_t size, off_t offset);
gboolean fd_pread_all(int fd, void *data, size_t size, off_t offset);

/* Reads a file or a pipe to its end. A NUL follows the data. Fails with ERR_INVALID past the limit. */
GBytes *fd_read_to_end(int fd, const char *name, size_t limit_bytes, GError **error);
GBytes *file_read(const char *path, size_t limit_bytes, GError **error);
/* Both read a small text file, and strip a byte order mark and the white space around the text. */
char *fd_read_text(int fd, const char *name, GError **error);
char *file_read_text(const char *path, GError **error);

/* Replaces a file atomically and durably, with mode 0600. */
gboolean file_replace(const char *path, const void *data, size_t size, GError **error);
/* Replaces a file atomically for a crash of the process, but not for a crash of the machine. Only one writer
 * may do so at a time. */
gboolean file_replace_quickly(const char *path, Binary data, mode_t mode, GError **error);
/* Makes the content of a file durable, or the names in a folder. */
gboolean path_sync(const char *path, GError **error);
/* Makes everything in the folder `draft` durable, and then renames the folder. */
gboolean tree_install(const char *draft, const char *path, GError **error);
/* Makes a folder and its parents. */
gboolean folder_make(const char *path, mode_t mode, GError **error);
/* Returns the sorted names in a folder. A missing folder has none. */
GStrv folder_list(const char *path, GError **error);
/* Removes a file or a tree without following links or crossing mounts. A missing path is not an error. */
gboolean tree_remove(const char *path, GError **error);
