#include "common/file_parts/file_parts.h"

#include "common/base/text.h"
#include "proto/limits.h"

#define BATCH_BYTES (768 * KIB)

static Binary copy_binary(const void *data, size_t size, Arena *arena)
{
    return (Binary){ size, size ? arena_copy(arena, data, size) : NULL };
}

static Api__FileInfo *info_from_entry(const FileEntry *entry, Arena *arena)
{
    Api__FileInfo *info = message_new(arena, &api__file_info__descriptor);
    info->path = copy_binary(entry->path, strlen(entry->path), arena);
    info->target = copy_binary(entry->target, strlen(entry->target), arena);
    info->kind = (Api__FileKind)entry->kind;
    info->permissions_case = entry->mode == NO_MODE ? 0 : API__FILE_INFO__PERMISSIONS_MODE;
    info->mode = entry->mode;
    info->modify_time_ns = entry->modify_time_ns;
    info->size_bytes = entry->size_bytes;
    info->uid = entry->uid;
    info->gid = entry->gid;
    return info;
}

char *path_from_binary(Binary path, Arena *arena, GError **error)
{
    if (path.len >= PATH_MAX || (path.len && memchr(path.data, 0, path.len))) {
        error_set(error, ERR_INVALID, "a path has a NUL, or is past the limit of %d bytes", PATH_MAX - 1);
        return NULL;
    }
    return arena_printf(arena, "%.*s", (int)path.len, path.len ? (const char *)path.data : "");
}

gboolean entry_from_info(FileEntry *entry, const Api__FileInfo *info, Arena *arena, GError **error)
{
    *entry = (FileEntry){ .kind = info->kind,
                          .mode = info->permissions_case ? info->mode & ALLPERMS : NO_MODE,
                          .uid = info->uid,
                          .gid = info->gid,
                          .size_bytes = info->size_bytes,
                          .modify_time_ns = info->modify_time_ns };
    return (entry->path = path_from_binary(info->path, arena, error)) &&
           (entry->target = path_from_binary(info->target, arena, error));
}

static Api__FilePart *add_part(FilePartBatch *batch)
{
    batch->arena = batch->arena ? batch->arena : arena_new();
    batch->size_bytes += sizeof(Api__FileInfo);
    return message_append(batch->arena, batch, parts, message_new(batch->arena, &api__file_part__descriptor));
}

void file_part_batch_add_entry(FilePartBatch *batch, const FileEntry *entry)
{
    Api__FilePart *part = add_part(batch);
    part->info = info_from_entry(entry, batch->arena);
    batch->size_bytes += part->info->path.len + part->info->target.len;
}

void file_part_batch_add_data(FilePartBatch *batch, const void *data, size_t size)
{
    Api__FilePart *last = batch->n_parts ? batch->parts[batch->n_parts - 1] : NULL;
    last = last && last->info && !last->data.len ? last : add_part(batch);
    last->data = copy_binary(data, size, batch->arena);
    batch->size_bytes += size;
}

gboolean file_part_batch_is_full(const FilePartBatch *batch)
{
    return batch->size_bytes >= BATCH_BYTES;
}

void file_part_batch_clear(FilePartBatch *batch)
{
    g_clear_pointer(&batch->arena, arena_free);
    *batch = (FilePartBatch){ 0 };
}

ErrorCode error_code_of_errno(int cause)
{
    switch (cause) {
    case ENOENT:
        return ERR_NOT_FOUND;
    case EEXIST:
        return ERR_EXISTS;
    case EAGAIN:
    case ENOSPC:
    case EFBIG:
    case ENOMEM:
    case EMFILE:
        return ERR_EXHAUSTED;
    default:
        return ERR_PRECONDITION;
    }
}

gboolean fail_with_fault(GError **error, const Fault *fault)
{
    g_autofree char *text = text_printable(fault->text, strlen(fault->text));
    return fail(error, error_code_of_errno(fault->cause), "%s", text);
}
