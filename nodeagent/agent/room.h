/* Keeps room on the node. Unused code and images are removed. When something is short, cached disks are
 * evicted, and then idle runners hibernate early. If that is not enough, floor.h takes over. */
#pragma once
#include "nodeagent/agent/node.h"

/* Fills in the limits that are not set, from the size of the host. */
gboolean room_complete_config(Config__Node *config, GError **error);
/* Goes on for the life of the process. */
void room_start(Node *node);

/* Safe from any thread. How far the disk will be above its floor, once all that the runners have written has
 * reached it. Past `enough` it may be an underestimate. */
int64_t room_headroom_bytes(const Node *node, uint64_t enough);

/* ERR_EXHAUSTED while every runner is frozen for want of space. */
gboolean room_check_disk(const Node *node, GError **error);
/* ERR_EXHAUSTED if the host's disk is so full that flushing a runner's would break that. */
gboolean room_check_flush(const Node *node, GError **error);
/* Safe from any thread. For a file that is small or soon gone again, which may take a quarter of the floor.
 */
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
