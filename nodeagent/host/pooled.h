/* Single file operations, run on the thread pool. The agent's loop must never wait for the host's disk, or a
 * slow disk would cost the node its lease. All of them yield, and cannot be cancelled. */
#pragma once
#include <sys/types.h>

#include "common/base/message.h"

gboolean pooled_exists(const char *path);
/* A descriptor, or -1. It makes a file with mode 0600. */
int pooled_open(const char *path, int flags, GError **error);
/* As fd_clear(). The last close of a deleted file frees its blocks. */
void pooled_close(int *fd);
gboolean pooled_rename(const char *from, const char *to, GError **error);

/* These do what their namesakes in common/base/file.h do. */
gboolean pooled_folder_make(const char *path, mode_t mode, GError **error);
GStrv pooled_folder_list(const char *path, GError **error);
gboolean pooled_replace_quickly(const char *path, Binary data, mode_t mode, GError **error);
/* Nothing else may use the arena meanwhile. */
void *pooled_record_load(Arena *arena, const MessageType *type, const char *path, GError **error);
