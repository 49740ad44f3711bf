/* Two rules keep a bundle inside its folder. No entry's path passes through a link. A link's target has ".."
 * only at its start, and does not climb above the bundle's top. So a link leads to a real folder of the
 * bundle, and only downwards from there. */
#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/text.h"
#include "common/bundle/bundle.h"
#include "proto/limits.h"

#define LIMIT_PATH_BYTES 1024

typedef struct archive Reader;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Reader, archive_read_free)

typedef struct {
    Reader *reader;
    int folder;        /* It is -1 if the archive is only being checked. */
    GHashTable *types; /* The AE_IF type of each path so far. */
    uint64_t bytes;
} Unpacking;

/* Returns the path without "." and empty components. */
static char *clean_path(const char *path, GError **error)
{
    if (!path || *path == '/' || strlen(path) > LIMIT_PATH_BYTES) {
        error_set(error, ERR_INVALID, "its path is absolute, or longer than %d bytes", LIMIT_PATH_BYTES);
        return NULL;
    }
    g_auto(GStrv) parts = g_strsplit(path, "/", 0);
    g_autoptr(GString) clean = g_string_new(NULL);
    for (char **part = parts; *part; part++) {
        if (g_str_equal(*part, "..") || strlen(*part) > NAME_MAX) {
            error_set(error, ERR_INVALID, "its path has \"..\", or a name longer than %d bytes", NAME_MAX);
            return NULL;
        }
        if (**part && !g_str_equal(*part, "."))
            g_string_append_printf(clean, "%s%s", clean->len ? "/" : "", *part);
    }
    return g_string_free(g_steal_pointer(&clean), FALSE);
}

static gboolean link_stays_inside(const char *path, const char *target)
{
    if (!target || !*target || *target == '/' || strlen(target) > LIMIT_PATH_BYTES)
        return FALSE;
    int depth = 0;
    for (const char *c = path; *c; c++)
        depth += *c == '/';
    g_auto(GStrv) parts = g_strsplit(target, "/", 0);
    for (char **part = parts; *part; part++) {
        if (g_str_equal(*part, "..") && --depth < 0)
            return FALSE;
        if (**part && !g_str_equal(*part, ".") && !g_str_equal(*part, ".."))
            depth = 0;
    }
    return TRUE;
}

static guint type_of(const Unpacking *unpacking, const char *path)
{
    return GPOINTER_TO_UINT(g_hash_table_lookup(unpacking->types, path));
}

static gboolean claim(Unpacking *unpacking, const char *path, guint type, GError **error)
{
    if (type_of(unpacking, path))
        return fail(error, ERR_INVALID, "an earlier file or link is in its way");
    if (g_hash_table_size(unpacking->types) >= LIMIT_BUNDLE_ENTRIES)
        return fail(error, ERR_INVALID, "past the limit of %d entries", LIMIT_BUNDLE_ENTRIES);
    g_hash_table_insert(unpacking->types, g_strdup(path), GUINT_TO_POINTER(type));
    return TRUE;
}

static gboolean add_folder(Unpacking *unpacking, const char *path, GError **error)
{
    if (!*path || type_of(unpacking, path) == AE_IFDIR)
        return TRUE;
    if (!claim(unpacking, path, AE_IFDIR, error))
        return FALSE;
    return unpacking->folder < 0 ||
           (mkdirat(unpacking->folder, path, 0755) == 0 && fchmodat(unpacking->folder, path, 0755, 0) == 0) ||
           fail_errno(error, "make the folder");
}

static gboolean add_file(Unpacking *unpacking, const char *path, struct archive_entry *entry, GError **error)
{
    unpacking->bytes += MIN((uint64_t)archive_entry_size(entry), LIMIT_BUNDLE_BYTES + 1);
    if (unpacking->bytes > LIMIT_BUNDLE_BYTES)
        return fail(error, ERR_INVALID, "past the limit of %lluMiB", LIMIT_BUNDLE_BYTES / MIB);
    if (!claim(unpacking, path, AE_IFREG, error))
        return FALSE;
    if (unpacking->folder < 0)
        return TRUE;
    auto_fd fd = openat(unpacking->folder, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || fchmod(fd, archive_entry_perm(entry) & 0100 ? 0755 : 0644) < 0)
        return fail_errno(error, "create the file");
    return archive_read_data_into_fd(unpacking->reader, fd) == ARCHIVE_OK ||
           fail(error, ERR_INTERNAL, "%s", archive_error_string(unpacking->reader));
}

static gboolean add_hard_link(Unpacking *unpacking, const char *path, const char *target, GError **error)
{
    g_autoptr(GError) ignored = NULL;
    g_autofree char *original = clean_path(target, &ignored);
    if (!original || type_of(unpacking, original) != AE_IFREG)
        return fail(error, ERR_INVALID, "it is a hard link to something other than an earlier file");
    return claim(unpacking, path, AE_IFREG, error) &&
           (unpacking->folder < 0 || linkat(unpacking->folder, original, unpacking->folder, path, 0) == 0 ||
            fail_errno(error, "make the link"));
}

static gboolean add_symlink(Unpacking *unpacking, const char *path, const char *target, GError **error)
{
    if (!link_stays_inside(path, target))
        return fail(error, ERR_INVALID, "it is a link that may lead out of the bundle");
    return claim(unpacking, path, AE_IFLNK, error) &&
           (unpacking->folder < 0 || symlinkat(target, unpacking->folder, path) == 0 ||
            fail_errno(error, "make the link"));
}

static gboolean add_entry(Unpacking *unpacking, struct archive_entry *entry, GError **error)
{
    g_autofree char *path = clean_path(archive_entry_pathname(entry), error);
    if (!path)
        return FALSE;
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
        g_autofree char *parent = g_strndup(path, slash - path);
        if (!add_folder(unpacking, parent, error))
            return FALSE;
    }
    if (archive_entry_filetype(entry) == AE_IFDIR)
        return add_folder(unpacking, path, error);
    if (!*path)
        return fail(error, ERR_INVALID, "it has no name");
    if (archive_entry_hardlink(entry))
        return add_hard_link(unpacking, path, archive_entry_hardlink(entry), error);
    if (archive_entry_filetype(entry) == AE_IFLNK)
        return add_symlink(unpacking, path, archive_entry_symlink(entry), error);
    if (archive_entry_filetype(entry) == AE_IFREG)
        return add_file(unpacking, path, entry, error);
    return fail(error, ERR_INVALID, "it is not a file, a folder or a link");
}

static gboolean read_archive(Binary archive, int folder, GError **error)
{
    g_autoptr(Reader) reader = archive_read_new();
    g_autoptr(GHashTable) types = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    Unpacking unpacking = { .reader = reader, .folder = folder, .types = types };
    archive_read_support_format_tar(reader);
    int result = archive_read_open_memory(reader, archive.data, archive.len);
    for (struct archive_entry *entry = NULL; result >= ARCHIVE_WARN;) {
        result = archive_read_next_header(reader, &entry);
        if (result == ARCHIVE_EOF)
            return TRUE;
        if (result != ARCHIVE_OK && result != ARCHIVE_WARN)
            break;
        if (!add_entry(&unpacking, entry, error)) {
            g_autofree char *shown = text_excerpt(archive_entry_pathname(entry) ?: "");
            return fail_in(error, "the bundle's entry \"%s\": ", shown);
        }
    }
    return fail(error, ERR_INVALID, "the bundle is not a plain tar archive: %s",
                archive_error_string(reader));
}

gboolean bundle_check(Binary archive, GError **error)
{
    return read_archive(archive, -1, error);
}

gboolean bundle_unpack(Binary archive, const char *folder, GError **error)
{
    auto_fd fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || fchmod(fd, 0755) < 0)
        return fail_errno(error, "open %s", folder);
    return read_archive(archive, fd, error);
}
