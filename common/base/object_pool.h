/* A pool of objects that are expensive to make, for reuse by any thread. It never holds more objects than
 * have been in use at once, whereas one object for each worker thread would make memory grow for hours. A
 * zeroed pool is ready for use. */
#pragma once
#include <glib.h>

typedef struct {
    GMutex mutex;
    GQueue items;
} ObjectPool;

/* Returns the object that was put last, or NULL if the pool is empty. */
static inline void *object_pool_take(ObjectPool *pool)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&pool->mutex);
    return g_queue_pop_head(&pool->items);
}

static inline void object_pool_put(ObjectPool *pool, void *item)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&pool->mutex);
    g_queue_push_head(&pool->items, item);
}
