/* Keeps room on the node. Unused code and images are removed. When something is short, cached disks are
 * evicted, and then idle runners hibernate early. At the floor of the host's disk every runner is frozen,
 * since a write that fails under a sparse image ruins its file system. */
#pragma once
#include "nodeagent/agent/node.h"

/* Fills in the limits that are not set, from the size of the host. */
gboolean room_complete_config(Config__Node *config, GError **error);
/* Goes on for the life of the process. */
void room_start(Node *node);

/* ERR_EXHAUSTED while the disk is at its floor. */
gboolean room_check_disk(const Node *node, GError **error);
/* Safe from any thread. For a file that is soon gone again, which may take half of the floor. */
gboolean room_check_copy(const Node *node, uint64_t bytes, GError **error);

/* Whether so much more fits above the floor, beside what is promised. */
gboolean room_has_space(const Node *node, uint64_t bytes);

/* Space that is promised to a disk while it is restored. */
typedef struct {
    Node *node;
    uint64_t bytes;
} Room;

/* Yields while it evicts. */
gboolean room_reserve(Room *room, uint64_t bytes, GError **error);
void room_clear(Room *room);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Room, room_clear)
