/* A root file system that layers are applied to. Its names are in memory, and its data is in one unlinked
 * temporary file, so no entry can touch this machine's files. Calls block, and yield now and then. */
#pragma once
#include "cli/importer/stream.h"

typedef struct Tree Tree;

Tree *tree_new(GError **error);
void tree_free(Tree *tree);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tree, tree_free)

/* Adds a tar archive, and reads it to its end. Whiteouts apply only if `is_layer` is set. */
gboolean tree_add_archive(Tree *tree, Stream *archive, gboolean is_layer, GError **error);
/* Adds the content of a folder, without crossing into other mounts. */
gboolean tree_add_folder(Tree *tree, const char *path, GError **error);

/* Opens a file in the tree, following symbolic links. Fails with ERR_NOT_FOUND unless the path leads to a
 * regular file. */
Stream *tree_open(Tree *tree, const char *path, GError **error);
gboolean tree_is_empty(const Tree *tree);

/* Returns FALSE if the receiver wants no more data. */
typedef gboolean (*TreeWriteFunc)(void *arg, Binary data);
/* Writes the tree as a tar archive. The same tree always gives the same bytes. Fails with ERR_CANCELLED if
 * `write` returns FALSE. */
gboolean tree_write_archive(const Tree *tree, TreeWriteFunc write, void *arg, GError **error);
