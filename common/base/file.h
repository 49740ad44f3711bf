/* Files and descriptors. Everything here blocks: from a coroutine, run what may be slow on the thread pool.
 */
#pragma once
#include <sys/socket.h>

#include "common/base/message.h"

/* Closes a descriptor, if it is one, and sets it to -1. */
void fd_clear(int *fd);
#define auto_fd __attribute__((cleanup(fd_clear))) int

/* These transfer all of the data, or return FALSE with errno set. */
gboolean fd_write_all(int fd, const void *data, size_t size);
gboolean fd_pwrite_all(int fd, const void *data, size_t size, off_t offset);
gboolean fd_pread_all(int fd, void *data, size_t size, off_t offset);

/* Reads to the end, also from a pipe. The data is followed by a NUL. ERR_INVALID past the limit. */
GBytes *fd_read_to_end(int fd, const char *name, size_t limit_bytes, GError **error);
GBytes *file_read(const char *path, size_t limit_bytes, GError **error);
/* A small text file, without a byte order mark or the white space around it. */
char *fd_read_text(int fd, const char *name, GError **error);
char *file_read_text(const char *path, GError **error);

/* Atomic and durable, with mode 0600. */
gboolean file_replace(const char *path, const void *data, size_t size, GError **error);
/* Atomic for a crash of the process, but not of the machine. One writer at a time. */
gboolean file_replace_quickly(const char *path, Binary data, mode_t mode, GError **error);
/* Makes a file's content durable, or the names in a folder. */
gboolean path_sync(const char *path, GError **error);
/* Renames a folder once all that is in it is durable. */
gboolean tree_install(const char *draft, const char *path, GError **error);
/* Makes a folder and its parents. */
gboolean folder_make(const char *path, mode_t mode, GError **error);
/* The names in a folder, sorted; none if it is missing. */
GStrv folder_list(const char *path, GError **error);
/* Removes a file or a tree, following no link and crossing no mount. A missing one is no error. */
gboolean tree_remove(const char *path, GError **error);

/* Unix sockets that do not block. The first replaces whatever has the name; the second leaves errno set. */
int socket_listen(const char *folder, const char *name, int type, GError **error);
int socket_connect(const char *folder, const char *name, int type);

gboolean record_save(const char *path, const void *record, GError **error);
gboolean record_save_quickly(const char *path, const void *record, GError **error);
void *record_load(Arena *arena, const MessageType *type, const char *path, GError **error);

/* The path of a program that is installed beside this one. */
char *sibling_program(const char *name);
