#include <archive.h>
#include <archive_entry.h>
#include <fts.h>

#include "common/base/file.h"
#include "common/bundle/bundle.h"
#include "proto/limits.h"

typedef struct archive Writer;
typedef struct archive_entry Entry;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Writer, archive_write_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Entry, archive_entry_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(FTS, fts_close)

static la_ssize_t append_output(Writer *writer, void *output, const void *data, size_t size)
{
    g_byte_array_append(output, data, size);
    return (la_ssize_t)size;
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static gboolean add_entry(Writer *writer, const FTSENT *file, const char *name, GError **error)
{
    g_autoptr(Entry) entry = archive_entry_new();
    g_autoptr(GBytes) content = NULL;
    archive_entry_copy_pathname(entry, name);
    if (file->fts_info == FTS_D) {
        archive_entry_set_mode(entry, AE_IFDIR | 0755);
    } else if (file->fts_info == FTS_SL) {
        g_autofree char *target = g_file_read_link(file->fts_path, error);
        if (!target)
            return FALSE;
        archive_entry_set_mode(entry, AE_IFLNK | 0777);
        archive_entry_copy_symlink(entry, target);
    } else if (file->fts_info == FTS_F) {
        content = file_read(file->fts_path, LIMIT_BUNDLE_BYTES, error);
        if (!content)
            return FALSE;
        archive_entry_set_mode(entry, AE_IFREG | (file->fts_statp->st_mode & 0100 ? 0755 : 0644));
        archive_entry_set_size(entry, (la_int64_t)g_bytes_get_size(content));
    } else {
        return fail(error, ERR_INVALID, "%s: %s", file->fts_path,
                    file->fts_errno ? g_strerror(file->fts_errno) : "not a file, a folder or a link");
    }
    if (archive_write_header(writer, entry) < ARCHIVE_WARN ||
        (content &&
         archive_write_data(writer, g_bytes_get_data(content, NULL), g_bytes_get_size(content)) < 0))
        return fail(error, ERR_INVALID, "%s: %s", file->fts_path, archive_error_string(writer));
    return TRUE;
}

static gboolean write_archive(const char *folder, GByteArray *output, GError **error)
{
    if (!g_file_test(folder, G_FILE_TEST_IS_DIR))
        return fail(error, ERR_INVALID, "%s is not a folder", folder);
    g_autofree char *root = g_build_filename(folder, ".", NULL);
    g_autoptr(FTS) walk = fts_open((char *[]){ root, NULL }, FTS_PHYSICAL | FTS_NOCHDIR, by_name);
    if (!walk)
        return fail_errno(error, "read %s", folder);
    g_autoptr(Writer) writer = archive_write_new();
    archive_write_set_format_gnutar(writer);
    archive_write_open(writer, output, NULL, append_output, NULL);
    for (const FTSENT *file; (file = fts_read(walk));) {
        if (file->fts_info == FTS_DP || (file->fts_info == FTS_D && file->fts_level == FTS_ROOTLEVEL))
            continue;
        if (!add_entry(writer, file, file->fts_path + strlen(root) - 1, error))
            return FALSE;
        if (output->len > LIMIT_BUNDLE_BYTES)
            return fail(error, ERR_INVALID, "%s is larger than the limit of %lluMiB for code", folder,
                        LIMIT_BUNDLE_BYTES / MIB);
    }
    return TRUE;
}

GBytes *bundle_pack(const char *folder, GError **error)
{
    g_autoptr(GByteArray) output = g_byte_array_new();
    return write_archive(folder, output, error) ? g_byte_array_free_to_bytes(g_steal_pointer(&output)) : NULL;
}
