/* Things that are dear to make, kept for their next user in any thread. There are never more than have been
 * in use at once; with one for each thread of a pool, memory would creep up for hours. A zeroed one is ready.
 */
#pragma once
#include <glib.h>

typedef struct {
    GMutex mutex;
    GQueue items;
} Stash;

/* The one that was put last, or NULL. */
static inline void *stash_take(Stash *stash)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&stash->mutex);
    return g_queue_pop_head(&stash->items);
}

static inline void stash_put(Stash *stash, void *item)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&stash->mutex);
    g_queue_push_head(&stash->items, item);
}
