/* A root file system that layers are applied to. Its names are in memory, and its data in one temporary file
 * that has no name, so no entry can touch this machine's files. Calls block, and yield now and then. */
#pragma once
#include "cli/importer/stream.h"

typedef struct Tree Tree;

Tree *tree_new(GError **error);
void tree_free(Tree *tree);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tree, tree_free)

/* A tar archive, which is read to its end. Only in a layer do whiteouts count. */
gboolean tree_add_archive(Tree *tree, Stream *archive, gboolean is_layer, GError **error);
/* It does not go into other mounts. */
gboolean tree_add_folder(Tree *tree, const char *path, GError **error);

/* Links are followed. ERR_NOT_FOUND unless that leads to a file. */
Stream *tree_open(Tree *tree, const char *path, GError **error);
gboolean tree_is_empty(const Tree *tree);

/* The same tree gives the same bytes. A FALSE from `write` ends it with no error. */
typedef gboolean (*TreeWriteFunc)(void *arg, Binary data);
gboolean tree_write_archive(const Tree *tree, TreeWriteFunc write, void *arg, GError **error);
