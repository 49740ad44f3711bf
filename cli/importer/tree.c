#include <fcntl.h>
#include <unistd.h>

#include "cli/importer/tree_internal.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/loop/coro.h"

#define WHITEOUT ".wh."
#define OPAQUE WHITEOUT WHITEOUT ".opq"
#define LIMIT_LINKS 40
#define LIMIT_DEPTH 256

static TreeNode *add_node(Tree *tree, TreeNode *parent, const char *name, Inode *inode)
{
    TreeNode *node = arena_alloc(tree->arena, sizeof *node);
    *node = (TreeNode){ .parent = parent,
                        .inode = inode,
                        .children = NULL,
                        .depth = parent ? parent->depth + 1 : 0,
                        .layer = tree->layer };
    if (S_ISDIR(inode->mode))
        g_ptr_array_add(tree->folders, node->children = g_tree_new_with_data(text_compare, NULL));
    if (parent)
        g_tree_insert(parent->children, arena_strdup(tree->arena, name), node);
    return node;
}

static TreeNode *add_plain_folder(Tree *tree, TreeNode *parent, const char *name)
{
    tree->tally.entries++;
    tree->tally.name_bytes += strlen(name);
    return add_node(tree, parent, name,
                    arena_copy(tree->arena, &(Inode){ .mode = S_IFDIR | 0755 }, sizeof(Inode)));
}

/* The data goes to /var/tmp by default, because /tmp may be in memory. */
Tree *tree_new(GError **error)
{
    const char *folder = g_getenv("TMPDIR") ? g_getenv("TMPDIR") : "/var/tmp";
    g_autofree char *path = g_build_filename(folder, "torpor-image-XXXXXX", NULL);
    int spool = g_mkstemp_full(path, O_RDWR | O_CLOEXEC, 0600);
    if (spool < 0) {
        error_set_errno(error, "make a temporary file in %s (see $TMPDIR)", folder);
        return NULL;
    }
    unlink(path);
    Tree *tree = g_new(Tree, 1);
    *tree = (Tree){ .arena = arena_new(),
                    .root = NULL,
                    .folders = g_ptr_array_new_with_free_func((GDestroyNotify)g_tree_unref),
                    .spool = spool };
    tree->root = add_plain_folder(tree, NULL, "");
    return tree;
}

void tree_free(Tree *tree)
{
    g_ptr_array_unref(tree->folders);
    arena_free(tree->arena);
    close(tree->spool);
    g_free(tree);
}

/* ---- Finding */

typedef struct {
    Tree *tree;
    unsigned links;
    gboolean only_lower_links;
} Walk;

static TreeNode *child_of(const TreeNode *node, const char *name)
{
    return node && node->children ? g_tree_lookup(node->children, name) : NULL;
}

/* Resolves a node that may be a symbolic link. Returns NULL if the link leads nowhere, or above the root. */
static TreeNode *follow(Walk *walk, TreeNode *node)
{
    if (!node || !S_ISLNK(node->inode->mode))
        return node;
    if (++walk->links > LIMIT_LINKS || (walk->only_lower_links && node->layer == walk->tree->layer))
        return NULL;
    g_auto(GStrv) names = g_strsplit(node->inode->target, "/", -1);
    node = *node->inode->target == '/' ? walk->tree->root : node->parent;
    for (char **name = names; node && *name; name++)
        if (**name && !g_str_equal(*name, "."))
            node = g_str_equal(*name, "..") ? node->parent : follow(walk, child_of(node, *name));
    return node;
}

/* If `follows` is set, a symbolic link in the last component is resolved too. */
static TreeNode *find(Tree *tree, const char *path, gboolean follows, GError **error)
{
    g_auto(GStrv) names = rootfs_split_path(path, error);
    Walk walk = { .tree = tree };
    TreeNode *node = names ? tree->root : NULL;
    for (char **name = names; node && *name; name++)
        node = child_of(follow(&walk, node), *name);
    return follows ? follow(&walk, node) : node;
}

Stream *tree_open(Tree *tree, const char *path, GError **error)
{
    const TreeNode *node = find(tree, path, TRUE, error);
    if (node && S_ISREG(node->inode->mode))
        return stream_of_range(tree->spool, node->inode->offset, node->inode->size);
    if (!*error)
        error_set(error, ERR_NOT_FOUND, "the archive has no file \"%s\"", path);
    return NULL;
}

gboolean tree_is_empty(const Tree *tree)
{
    return !g_tree_nnodes(tree->root->children);
}

/* Finds or makes the parent folder of a path. A link from a lower layer is followed, because layers do put
 * files under /bin where a lower layer has made /bin a link. A link from the same layer is refused: no
 * tool writes one, and it is how a malicious archive escapes from its folder. */
static TreeNode *make_parent(Tree *tree, GStrv names, GError **error)
{
    Walk walk = { .tree = tree, .only_lower_links = TRUE };
    TreeNode *node = tree->root;
    for (char **name = names; node && name[1]; name++) {
        TreeNode *child = child_of(node, *name);
        node = child ? follow(&walk, child) : add_plain_folder(tree, node, *name);
        if (!node)
            error_set(error, ERR_INVALID, "it may escape the root, as its path goes through a link");
        else if (!node->children || node->depth >= LIMIT_DEPTH)
            error_set(error, ERR_INVALID, "its path goes through a file, or is too deep");
        node = *error ? NULL : node;
    }
    for (TreeNode *above = node; above && above->layer != tree->layer; above = above->parent)
        above->layer = tree->layer;
    return node;
}

/* ---- Whiteouts. A whiteout hides only files of lower layers, wherever it comes in its own layer. */

static void hide(const Tree *tree, const TreeNode *folder, const char *name);

static gboolean gather_name(void *name, void *node, void *names)
{
    g_ptr_array_add(names, name);
    return FALSE;
}

static void hide_content(const Tree *tree, const TreeNode *folder)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    g_tree_foreach(folder->children, gather_name, names);
    for (guint i = 0; i < names->len; i++)
        hide(tree, folder, names->pdata[i]);
}

static void hide(const Tree *tree, const TreeNode *folder, const char *name)
{
    const TreeNode *node = child_of(folder, name);
    if (node && node->layer != tree->layer)
        g_tree_remove(folder->children, name);
    else if (node && node->children)
        hide_content(tree, node);
}

/* A whiteout whose folder does not exist is ignored. umoci writes those for the content of a folder that a
 * layer has replaced by a link or a file. */
static void add_whiteout(Tree *tree, GStrv names, const char *name)
{
    g_autoptr(GError) no_folder = NULL;
    const TreeNode *parent = make_parent(tree, names, &no_folder);
    if (parent && g_str_equal(name, OPAQUE))
        hide_content(tree, parent);
    else if (parent)
        hide(tree, parent, name + strlen(WHITEOUT));
}

/* ---- Entries */

static gboolean spool_data(Tree *tree, Archive *reader, Inode *inode, GError **error)
{
    inode->offset = tree->spool_bytes;
    tree->spool_bytes += inode->size;
    const void *data = NULL;
    size_t size = 0;
    int64_t offset = 0;
    int result = ARCHIVE_EOF;
    while (inode->size && (result = archive_read_data_block(reader, &data, &size, &offset)) == ARCHIVE_OK) {
        if (offset < 0 || (uint64_t)offset + size > inode->size)
            return fail(error, ERR_INVALID, "it has more data than it says");
        if (!fd_pwrite_all(tree->spool, data, size, (off_t)inode->offset + offset))
            return fail_errno(error, "write a temporary file (see $TMPDIR)");
        if (size > 64 * 1024)
            coro_park(0);
    }
    return result == ARCHIVE_EOF || fail(error, ERR_DAMAGED, "its data cannot be read");
}

static Inode *read_inode(Tree *tree, ArchiveEntry *entry)
{
    Inode *inode = arena_alloc(tree->arena, sizeof *inode);
    *inode = (Inode){ .mode = archive_entry_mode(entry),
                      .uid = archive_entry_uid(entry),
                      .gid = archive_entry_gid(entry),
                      .time = { archive_entry_mtime(entry), archive_entry_mtime_nsec(entry) },
                      .size = archive_entry_filetype(entry) == AE_IFREG ? archive_entry_size(entry) : 0,
                      .target = arena_strdup(tree->arena, archive_entry_symlink(entry) ?: "") };
    const char *name = NULL;
    const void *value = NULL;
    archive_entry_xattr_reset(entry);
    for (size_t size = 0; archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK;) {
        if (rootfs_keeps_attribute(name)) {
            Attribute attribute = { .next = inode->attributes,
                                    .name = arena_strdup(tree->arena, name),
                                    .value = { size,
                                               arena_copy(tree->arena, size ? value : "", MAX(size, 1)) } };
            inode->attributes = arena_copy(tree->arena, &attribute, sizeof attribute);
        }
    }
    return inode;
}

static gboolean add_hard_link(Tree *tree, TreeNode *parent, const char *name, const char *target,
                              GError **error)
{
    const TreeNode *original = find(tree, target, FALSE, error);
    if (!original || original->children)
        return !*error && fail(error, ERR_INVALID, "it is a hard link to no earlier file inside the root");
    original->inode->has_other_names = TRUE;
    add_node(tree, parent, name, original->inode);
    return TRUE;
}

gboolean tree_add_entry(Tree *tree, Archive *reader, ArchiveEntry *entry, gboolean is_layer, GError **error)
{
    g_auto(GStrv) names = rootfs_count(&tree->tally, entry, error)
                              ? rootfs_split_path(archive_entry_pathname(entry), error)
                              : NULL;
    if (!names || !*names)
        return names != NULL;
    const char *name = names[g_strv_length(names) - 1];
    if (is_layer && g_str_has_prefix(name, WHITEOUT)) {
        add_whiteout(tree, names, name);
        return TRUE;
    }
    TreeNode *parent = make_parent(tree, names, error);
    if (!parent)
        return FALSE;
    if (archive_entry_hardlink(entry))
        return add_hard_link(tree, parent, name, archive_entry_hardlink(entry), error);
    Inode *inode = read_inode(tree, entry);
    TreeNode *old = child_of(parent, name);
    if (old && old->children && S_ISDIR(inode->mode))
        *old = (TreeNode){ .parent = parent,
                           .inode = inode,
                           .children = old->children,
                           .depth = old->depth,
                           .layer = tree->layer };
    else
        add_node(tree, parent, name, inode);
    return spool_data(tree, reader, inode, error);
}
