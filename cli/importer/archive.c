/* Reads archives and folders into a Tree, and writes a Tree out as one archive. */
#include <unistd.h>

#include "cli/importer/tree_internal.h"
#include "common/base/file.h"
#include "proto/limits.h"

#define BLOCK_BYTES MIB

typedef struct archive_entry_linkresolver Resolver;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Resolver, archive_entry_linkresolver_free)

/* In the C locale, libarchive warns of a name that is not ASCII. The name is kept unchanged, so a warning
 * counts as success. */
static gboolean is_success(int result)
{
    return result == ARCHIVE_OK || result == ARCHIVE_WARN;
}

gboolean tree_add_archive(Tree *tree, Stream *archive, gboolean is_layer, GError **error)
{
    ArchiveInput input = { .stream = archive };
    g_autoptr(Archive) reader = archive_read_new();
    archive_read_support_format_tar(reader);
    archive_read_support_format_empty(reader);
    archive_read_set_format_option(reader, "tar", "mac-ext", NULL);
    tree->layer++;
    int result = archive_input_open(&input, reader);
    for (ArchiveEntry *entry = NULL;
         is_success(result) && is_success(result = archive_read_next_header(reader, &entry));) {
        if (tree_add_entry(tree, reader, entry, is_layer, error))
            continue;
        if (error_is(*error, ERR_DAMAGED)) {
            g_clear_error(error);
            return archive_input_fail(&input, reader, error);
        }
        g_clear_error(&input.error);
        return rootfs_fail_in_entry(error, entry);
    }
    if (result != ARCHIVE_EOF || input.error)
        return archive_input_fail(&input, reader, error);
    /* Some tools leave out the zeros that end an archive. That is accepted for a layer, whose digest shows
     * that it is complete. */
    if (!is_layer && archive_filter_bytes(reader, 0) == archive_read_header_position(reader))
        return fail(error, ERR_INVALID, "the archive is cut short");
    return stream_drain(archive, error);
}

gboolean tree_add_folder(Tree *tree, const char *path, GError **error)
{
    g_autoptr(Archive) reader = archive_read_disk_new();
    g_autoptr(Resolver) links = archive_entry_linkresolver_new();
    g_autofree char *top = g_build_filename(path, ".", NULL);
    archive_entry_linkresolver_set_strategy(links, ARCHIVE_FORMAT_TAR);
    archive_read_disk_set_behavior(reader, ARCHIVE_READDISK_NO_TRAVERSE_MOUNTS | ARCHIVE_READDISK_NO_ACL |
                                               ARCHIVE_READDISK_NO_FFLAGS);
    tree->layer++;
    int result = archive_read_disk_open(reader, top);
    for (ArchiveEntry *entry = NULL, *spare = NULL;
         is_success(result) && is_success(result = archive_read_next_header(reader, &entry));) {
        g_autofree char *inside = g_strconcat(".", archive_entry_pathname(entry) + strlen(top), NULL);
        archive_read_disk_descend(reader);
        archive_entry_copy_pathname(entry, inside);
        archive_entry_linkify(links, &entry, &spare);
        if (tree_add_entry(tree, reader, entry, FALSE, error))
            continue;
        if (error_is(*error, ERR_DAMAGED)) {
            g_clear_error(error);
            error_set(error, ERR_INVALID, "%s: %s", archive_error_string(reader),
                      g_strerror(archive_errno(reader)));
        }
        return rootfs_fail_in_entry(error, entry);
    }
    return result == ARCHIVE_EOF || fail(error, ERR_INVALID, "%s: %s", archive_error_string(reader),
                                         g_strerror(archive_errno(reader)));
}

/* ---- Writing */

typedef struct {
    const Tree *tree;
    TreeWriteFunc write;
    void *arg;
    gboolean is_refused;
    Archive *writer;
    GString *path;
    GHashTable *first_names; /* The first path written for each Inode that has hard links. */
    uint8_t *block;
    GError **error;
} ArchiveWriter;

static ssize_t write_block(Archive *archive, void *arg, const void *data, size_t size)
{
    ArchiveWriter *writing = arg;
    writing->is_refused =
        writing->is_refused || !writing->write(writing->arg, (Binary){ size, (uint8_t *)data });
    return (ssize_t)size;
}

static gboolean write_header(const ArchiveWriter *writing, const Inode *inode, const char *first_name)
{
    g_autoptr(ArchiveEntry) entry = archive_entry_new();
    archive_entry_copy_pathname(entry, writing->path->str);
    archive_entry_set_mode(entry, inode->mode);
    archive_entry_set_uid(entry, inode->uid);
    archive_entry_set_gid(entry, inode->gid);
    archive_entry_set_mtime(entry, inode->time.tv_sec, inode->time.tv_nsec);
    archive_entry_set_size(entry, first_name ? 0 : (int64_t)inode->size);
    if (first_name)
        archive_entry_copy_hardlink(entry, first_name);
    else if (S_ISLNK(inode->mode))
        archive_entry_copy_symlink(entry, inode->target);
    for (const Attribute *attribute = inode->attributes; attribute; attribute = attribute->next)
        archive_entry_xattr_add_entry(entry, attribute->name, attribute->value.data, attribute->value.len);
    return is_success(archive_write_header(writing->writer, entry)) ||
           (error_set(writing->error, ERR_INVALID, "%s", archive_error_string(writing->writer)),
            rootfs_fail_in_entry(writing->error, entry));
}

static gboolean write_data(const ArchiveWriter *writing, const Inode *inode)
{
    for (uint64_t done = 0, size; done < inode->size && !writing->is_refused; done += size) {
        size = MIN(inode->size - done, BLOCK_BYTES);
        if (!fd_pread_all(writing->tree->spool, writing->block, size, (off_t)(inode->offset + done)))
            return fail_errno(writing->error, "read a temporary file");
        archive_write_data(writing->writer, writing->block, size);
    }
    return TRUE;
}

/* Writes a node and everything below it. Returning TRUE stops g_tree_foreach(). */
static gboolean write_node(void *name, void *value, void *arg)
{
    ArchiveWriter *writing = arg;
    const TreeNode *node = value;
    const Inode *inode = node->inode;
    if (S_ISCHR(inode->mode) || S_ISBLK(inode->mode) || S_ISSOCK(inode->mode))
        return FALSE;
    size_t length = writing->path->len;
    g_string_append_printf(writing->path, "%s%s", length ? "/" : "", (const char *)name);
    const char *first_name = g_hash_table_lookup(writing->first_names, inode);
    if (inode->has_other_names && !first_name)
        g_hash_table_insert(writing->first_names, node->inode, g_strdup(writing->path->str));
    if (write_header(writing, inode, first_name) && (first_name || write_data(writing, inode)) &&
        node->children)
        g_tree_foreach(node->children, write_node, writing);
    g_string_truncate(writing->path, length);
    return *writing->error || writing->is_refused;
}

gboolean tree_write_archive(const Tree *tree, TreeWriteFunc write, void *arg, GError **error)
{
    if (ftruncate(tree->spool, (off_t)tree->spool_bytes) < 0) /* The last file may end in a hole. */
        return fail_errno(error, "extend a temporary file");
    g_autoptr(GString) path = g_string_new(NULL);
    g_autoptr(GHashTable) first_names = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    g_autofree uint8_t *block = g_malloc(BLOCK_BYTES);
    ArchiveWriter writing = { .tree = tree,
                              .write = write,
                              .arg = arg,
                              .is_refused = FALSE,
                              .writer = archive_write_new(),
                              .path = path,
                              .first_names = first_names,
                              .block = block,
                              .error = error };
    archive_write_set_format_pax(writing.writer);
    archive_write_set_format_option(writing.writer, "pax", "xattrheader", "LIBARCHIVE");
    archive_write_set_bytes_per_block(writing.writer, BLOCK_BYTES);
    archive_write_set_bytes_in_last_block(writing.writer, 1);
    archive_write_open(writing.writer, &writing, NULL, write_block, NULL);
    g_tree_foreach(tree->root->children, write_node, &writing);
    writing.is_refused |= *error != NULL;
    archive_write_free(writing.writer);
    if (*error)
        return FALSE;
    return !writing.is_refused ||
           fail(error, ERR_CANCELLED, "the receiver of the archive has stopped reading");
}
