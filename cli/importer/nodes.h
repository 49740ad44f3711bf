/* The inside of a Tree. */
#pragma once
#include "cli/importer/tree.h"

typedef struct Attribute {
    struct Attribute *next;
    const char *name;
    Binary value;
} Attribute;

/* What all names of one file share. */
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
    GTree *children; /* By name. NULL unless it is a folder. */
    unsigned depth;
    unsigned layer; /* The last that has it, or anything below it. */
} TreeNode;

struct Tree {
    Arena *arena;
    TreeNode *root;
    GPtrArray *folders; /* Each GTree, for freeing. */
    int spool;
    uint64_t spool_bytes;
    unsigned layer;
    RootfsTally tally;
};

/* Takes one entry into the tree's present layer. Its data comes from `reader`; if that fails, this is FALSE
 * with no error. */
gboolean tree_add_entry(Tree *tree, Archive *reader, ArchiveEntry *entry, gboolean is_layer, GError **error);
