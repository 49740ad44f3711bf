#include "common/base/text.h"
#include "common/rootfs/rootfs.h"
#include "proto/limits.h"

#define LIMIT_DEPTH 256
/* ext4 has one block for all extended attributes of a file. Each takes a little more space than its name and
 * value. */
#define LIMIT_ATTRIBUTE_BYTES 4000
#define BYTES_PER_ATTRIBUTE 24

static size_t length_of(const char *text)
{
    return text ? strlen(text) : 0;
}

gboolean rootfs_count(RootfsTally *tally, ArchiveEntry *entry, GError **error)
{
    const char *name = NULL;
    const void *value = NULL;
    tally->entries++;
    tally->data_bytes += MIN((uint64_t)archive_entry_size(entry), LIMIT_IMAGE_BYTES + 1);
    tally->name_bytes += length_of(archive_entry_pathname(entry)) + length_of(archive_entry_symlink(entry));
    size_t attribute_bytes = 0;
    archive_entry_xattr_reset(entry);
    for (size_t size = 0; archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK;)
        attribute_bytes += rootfs_keeps_attribute(name) ? BYTES_PER_ATTRIBUTE + strlen(name) + size : 0;
    tally->name_bytes += attribute_bytes;
    if (attribute_bytes > LIMIT_ATTRIBUTE_BYTES)
        return fail(error, ERR_INVALID, "its extended attributes are past the limit of %d bytes",
                    LIMIT_ATTRIBUTE_BYTES);
    if (tally->data_bytes > LIMIT_IMAGE_BYTES)
        return fail(error, ERR_INVALID, "the image expands past the limit of %llu GiB",
                    LIMIT_IMAGE_BYTES / GIB);
    return (tally->entries <= LIMIT_IMAGE_ENTRIES && tally->name_bytes <= LIMIT_IMAGE_NAME_BYTES) ||
           fail(error, ERR_INVALID, "the image is past the limit of %d entries, or of %llu MiB of names",
                LIMIT_IMAGE_ENTRIES, LIMIT_IMAGE_NAME_BYTES / MIB);
}

GStrv rootfs_split_path(const char *path, GError **error)
{
    if (!path || strlen(path) >= PATH_MAX) {
        error_set(error, ERR_INVALID, "its path is missing, or past the limit of %d bytes", PATH_MAX - 1);
        return NULL;
    }
    g_auto(GStrv) parts = g_strsplit(path, "/", -1);
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    size_t depth = 0;
    for (char **part = parts; *part; part++) {
        if (!**part || g_str_equal(*part, "."))
            continue;
        if (g_str_equal(*part, ".."))
            error_set(error, ERR_INVALID, "it may escape the root, as a path has \"..\"");
        else if (strlen(*part) > NAME_MAX || ++depth > LIMIT_DEPTH)
            error_set(error, ERR_INVALID, "its path is past the limit of %d names of %d bytes", LIMIT_DEPTH,
                      NAME_MAX);
        if (*error)
            return NULL;
        g_strv_builder_add(names, *part);
    }
    return g_strv_builder_end(names);
}

gboolean rootfs_keeps_attribute(const char *name)
{
    return (g_str_has_prefix(name, "user.") && !g_str_has_prefix(name, "user.overlay.")) ||
           g_str_equal(name, "security.capability");
}

gboolean rootfs_fail_in_entry(GError **error, ArchiveEntry *entry)
{
    g_autofree char *shown = text_excerpt(archive_entry_pathname(entry) ?: "");
    return fail_in(error, "entry \"%s\": ", shown);
}
