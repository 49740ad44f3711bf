#include "common/parts/parts.h"

#include "common/base/text.h"
#include "proto/limits.h"

#define PARCEL_BYTES (768 * KIB)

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
                          info->permissions_case ? info->mode & ALLPERMS : NO_MODE,
                          info->uid,
                          info->gid,
                          info->size_bytes,
                          info->modify_time_ns };
    return (entry->path = path_from_binary(info->path, arena, error)) &&
           (entry->target = path_from_binary(info->target, arena, error));
}

static Api__FilePart *add_part(Parcel *parcel)
{
    parcel->arena = parcel->arena ? parcel->arena : arena_new();
    parcel->size_bytes += sizeof(Api__FileInfo);
    return message_append(parcel->arena, parcel, parts,
                          message_new(parcel->arena, &api__file_part__descriptor));
}

void parcel_add_entry(Parcel *parcel, const FileEntry *entry)
{
    Api__FilePart *part = add_part(parcel);
    part->info = info_from_entry(entry, parcel->arena);
    parcel->size_bytes += part->info->path.len + part->info->target.len;
}

void parcel_add_data(Parcel *parcel, const void *data, size_t size)
{
    Api__FilePart *last = parcel->n_parts ? parcel->parts[parcel->n_parts - 1] : NULL;
    last = last && last->info && !last->data.len ? last : add_part(parcel);
    last->data = copy_binary(data, size, parcel->arena);
    parcel->size_bytes += size;
}

gboolean parcel_is_full(const Parcel *parcel)
{
    return parcel->size_bytes >= PARCEL_BYTES;
}

void parcel_clear(Parcel *parcel)
{
    g_clear_pointer(&parcel->arena, arena_free);
    *parcel = (Parcel){ 0 };
}

ErrorCode code_of_cause(int cause)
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
    return fail(error, code_of_cause(fault->cause), "%s", text);
}
