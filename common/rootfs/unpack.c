/* No entry is ever replaced, and every parent of an entry is a folder that was made here. So no path goes
 * through a link, wherever the image's links point. */
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/rootfs/rootfs.h"

#define BLOCK_BYTES ((size_t)256 * 1024)
/* A sandbox has no higher ids. */
#define LAST_ID 65535
#define NOBODY 65534

typedef struct {
    const char *path;
    struct timespec times[2];
} FolderTime;

typedef struct {
    Archive *reader;
    int root;
    RootfsTally *tally;
    Arena *arena;
    GHashTable *types;    /* The AE_IF type of each path so far. */
    GArray *folder_times; /* These are set last, because each new entry changes the time of its folder. */
} Unpacking;

static guint type_of(const Unpacking *unpacking, const char *path)
{
    return GPOINTER_TO_UINT(g_hash_table_lookup(unpacking->types, path));
}

static gboolean claim(const Unpacking *unpacking, const char *path, guint type, GError **error)
{
    if (type_of(unpacking, path))
        return fail(error, ERR_INVALID,
                    "an earlier file or link is in its way, and might lead out of the root");
    g_hash_table_insert(unpacking->types, arena_strdup(unpacking->arena, path), GUINT_TO_POINTER(type));
    return TRUE;
}

static gboolean add_folder(const Unpacking *unpacking, const char *path, GError **error)
{
    return type_of(unpacking, path) == AE_IFDIR ||
           (claim(unpacking, path, AE_IFDIR, error) &&
            (unpacking->root < 0 || mkdirat(unpacking->root, path, 0755) == 0 ||
             fail_errno(error, "make the folder")));
}

/* Parents that the archive leaves out count as entries too. */
static gboolean add_parents(const Unpacking *unpacking, char *path, GError **error)
{
    for (char *slash = path; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        if (!type_of(unpacking, path)) {
            unpacking->tally->entries++;
            unpacking->tally->name_bytes += strlen(path);
        }
        if (!add_folder(unpacking, path, error))
            return FALSE;
    }
    return TRUE;
}

static id_t id_within(int64_t id)
{
    return id >= 0 && id <= LAST_ID ? id : NOBODY;
}

static FolderTime time_of(ArchiveEntry *entry, const char *path)
{
    struct timespec time = { archive_entry_mtime(entry), archive_entry_mtime_nsec(entry) };
    return (FolderTime){ .path = path, .times = { time, time } };
}

/* The owner goes first, as changing that clears setuid bits and capabilities. */
static gboolean set_status(int fd, ArchiveEntry *entry, GError **error)
{
    const char *name = NULL;
    const void *value = NULL;
    if (fd < 0 || fchown(fd, id_within(archive_entry_uid(entry)), id_within(archive_entry_gid(entry))) < 0 ||
        fchmod(fd, archive_entry_perm(entry) & ALLPERMS) < 0 || futimens(fd, time_of(entry, NULL).times) < 0)
        return fail_errno(error, "set its owner, mode and time");
    archive_entry_xattr_reset(entry);
    for (size_t size = 0; archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK;)
        if (rootfs_keeps_attribute(name) && fsetxattr(fd, name, value, size, 0) < 0)
            return fail_errno(error, "set an extended attribute");
    return TRUE;
}

static gboolean write_folder(const Unpacking *unpacking, const char *path, ArchiveEntry *entry,
                             GError **error)
{
    auto_fd fd = openat(unpacking->root, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    FolderTime time = time_of(entry, arena_strdup(unpacking->arena, path));
    g_array_append_val(unpacking->folder_times, time);
    return set_status(fd, entry, error);
}

static gboolean write_file(const Unpacking *unpacking, const char *path, ArchiveEntry *entry, GError **error)
{
    auto_fd fd = openat(unpacking->root, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return fail_errno(error, "create the file");
    if (archive_read_data_into_fd(unpacking->reader, fd) != ARCHIVE_OK)
        return fail(error, archive_errno(unpacking->reader) == ENOSPC ? ERR_EXHAUSTED : ERR_INTERNAL, "%s",
                    archive_error_string(unpacking->reader));
    return (!archive_entry_sparse_count(entry) || ftruncate(fd, archive_entry_size(entry)) == 0 ||
            fail_errno(error, "extend the file")) &&
           set_status(fd, entry, error);
}

static gboolean write_link_or_fifo(int root, const char *path, ArchiveEntry *entry, GError **error)
{
    gboolean is_link = archive_entry_filetype(entry) == AE_IFLNK;
    return ((is_link ? symlinkat(archive_entry_symlink(entry), root, path) : mkfifoat(root, path, 0)) == 0 &&
            fchownat(root, path, id_within(archive_entry_uid(entry)), id_within(archive_entry_gid(entry)),
                     AT_SYMLINK_NOFOLLOW) == 0 &&
            (is_link || fchmodat(root, path, archive_entry_perm(entry) & ALLPERMS, 0) == 0) &&
            utimensat(root, path, time_of(entry, NULL).times, AT_SYMLINK_NOFOLLOW) == 0) ||
           fail_errno(error, "make it");
}

static char *clean_path(const char *path, GError **error)
{
    g_auto(GStrv) names = rootfs_split_path(path, error);
    return names ? g_strjoinv("/", names) : NULL;
}

static gboolean add_hard_link(const Unpacking *unpacking, const char *path, const char *target,
                              GError **error)
{
    g_autofree char *original = clean_path(target, error);
    guint type = original ? type_of(unpacking, original) : 0;
    if (!type || type == AE_IFDIR)
        return !*error &&
               fail(error, ERR_INVALID, "it is a hard link to something other than an earlier file");
    return claim(unpacking, path, type, error) &&
           (unpacking->root < 0 || linkat(unpacking->root, original, unpacking->root, path, 0) == 0 ||
            fail_errno(error, "make the link"));
}

static gboolean add_entry(const Unpacking *unpacking, ArchiveEntry *entry, GError **error)
{
    g_autofree char *path = clean_path(archive_entry_pathname(entry), error);
    if (!path || !add_parents(unpacking, path, error) || !rootfs_count(unpacking->tally, entry, error))
        return FALSE;
    guint type = archive_entry_filetype(entry);
    const char *target = archive_entry_symlink(entry);
    gboolean only_checks = unpacking->root < 0;
    if (!*path) /* The root folder itself is skipped, because a sandbox takes that from its disk. */
        return type == AE_IFDIR || fail(error, ERR_INVALID, "it has no name");
    if (archive_entry_hardlink(entry))
        return add_hard_link(unpacking, path, archive_entry_hardlink(entry), error);
    if (type == AE_IFDIR)
        return add_folder(unpacking, path, error) &&
               (only_checks || write_folder(unpacking, path, entry, error));
    if (type == AE_IFREG)
        return claim(unpacking, path, type, error) &&
               (only_checks || write_file(unpacking, path, entry, error));
    if (type == AE_IFLNK && (!target || !*target || strlen(target) >= PATH_MAX))
        return fail(error, ERR_INVALID, "it is a link whose target is empty, or too long");
    return (type != AE_IFLNK && type != AE_IFIFO) ||
           (claim(unpacking, path, type, error) &&
            (only_checks || write_link_or_fifo(unpacking->root, path, entry, error)));
}

gboolean rootfs_unpack(int input, int folder, RootfsTally *tally, GError **error)
{
    g_autoptr(Archive) reader = archive_read_new();
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GHashTable) types = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GArray) times = g_array_new(FALSE, FALSE, sizeof(FolderTime));
    Unpacking unpacking = { .reader = reader,
                            .root = folder,
                            .tally = tally,
                            .arena = arena,
                            .types = types,
                            .folder_times = times };
    archive_read_support_format_tar(reader);
    int result = archive_read_open_fd(reader, input, BLOCK_BYTES);
    for (ArchiveEntry *entry = NULL; result == ARCHIVE_OK || result == ARCHIVE_WARN;) {
        result = archive_read_next_header(reader, &entry);
        if ((result == ARCHIVE_OK || result == ARCHIVE_WARN) && !add_entry(&unpacking, entry, error))
            return rootfs_fail_in_entry(error, entry);
    }
    if (result != ARCHIVE_EOF)
        return fail(error, ERR_INVALID, "the image is not a whole, plain tar archive: %s",
                    archive_error_string(reader));
    if (type_of(&unpacking, "etc") && type_of(&unpacking, "etc") != AE_IFDIR)
        return fail(error, ERR_INVALID, "the image's /etc must be a folder");
    for (guint i = 0; i < times->len; i++)
        utimensat(folder, g_array_index(times, FolderTime, i).path, g_array_index(times, FolderTime, i).times,
                  0);
    return TRUE;
}
