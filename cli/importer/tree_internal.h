/* The internals of a Tree, which tree.c and archive.c share. */
#pragma once
#include "cli/importer/tree.h"

typedef struct Attribute {
    struct Attribute *next;
    const char *name;
    Binary value;
} Attribute;

/* A file's metadata, which all its hard links share. */
typedef struct {
    mode_t mode;
    int64_t uid, gid;
    struct timespec time;
    uint64_t offset, size;
    const char *target;
    Attribute *attributes;
    gboolean has_other_names;
} Inode;

typedef struct TreeNode {
    struct TreeNode *parent;
    Inode *inode;
    GTree *children; /* Of TreeNode, by name. NULL unless the node is a folder. */
    unsigned depth;
    unsigned layer; /* The last layer that contains this node or anything below it. */
} TreeNode;

struct Tree {
    Arena *arena;
    TreeNode *root;
    GPtrArray *folders; /* The `children` of every folder, so that they can be freed. */
    int spool;
    uint64_t spool_bytes;
    unsigned layer;
    RootfsTally tally;
};

/* Adds one entry to the tree's current layer, and reads its data from `reader`. If `reader` fails, the
 * error is ERR_DAMAGED, and the caller can ask `reader` for the cause. */
gboolean tree_add_entry(Tree *tree, Archive *reader, ArchiveEntry *entry, gboolean is_layer, GError **error);
