/* Files that hold one stored record, with mode 0600. These functions block. */
#pragma once
#include "common/base/message.h"

/* Replaces the file atomically and durably. */
gboolean record_save(const char *path, const void *record, GError **error);
/* Replaces the file atomically for a crash of the process, but not for a crash of the machine. */
gboolean record_save_quickly(const char *path, const void *record, GError **error);
/* Fails with ERR_NOT_FOUND if there is no such file, and otherwise as record_decode() does. */
void *record_load(Arena *arena, const MessageType *type, const char *path, GError **error);
