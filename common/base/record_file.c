#include "common/base/record_file.h"

#include "common/base/file.h"
#include "proto/limits.h"

#define LIMIT_RECORD_BYTES (4 * MIB)

gboolean record_save(const char *path, const void *record, GError **error)
{
    g_autoptr(GBytes) bytes = message_encode(record);
    return file_replace(path, g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), error);
}

gboolean record_save_quickly(const char *path, const void *record, GError **error)
{
    g_autoptr(GBytes) bytes = message_encode(record);
    return file_replace_quickly(path, binary_from_bytes(bytes), 0600, error);
}

void *record_load(Arena *arena, const MessageType *type, const char *path, GError **error)
{
    g_autoptr(GBytes) bytes = file_read(path, LIMIT_RECORD_BYTES, error);
    if (!bytes)
        return NULL;
    void *record = record_decode(arena, type, g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), error);
    if (!record)
        g_prefix_error(error, "%s: ", path);
    return record;
}
