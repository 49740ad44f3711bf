/* Keeps room on the node. Unused code and images are removed. When something is short, cached disks are
 * evicted, and then idle runners hibernate early. If that is not enough, floor.h takes over. */
#pragma once
#include "nodeagent/agent/node/node.h"

/* Goes on for the life of the process. */
void eviction_start(Node *node);

/* Space that is promised to a disk or an image while it is fetched. */
typedef struct {
    Node *node;
    uint64_t bytes;
} Reservation;

/* Yields while it evicts caches. Fails with ERR_EXHAUSTED if the bytes do not fit even then. */
gboolean reservation_make(Reservation *reservation, uint64_t bytes, GError **error);
void reservation_clear(Reservation *reservation);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Reservation, reservation_clear)
