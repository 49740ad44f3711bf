#include "common/loop/sync.h"

/* A waiter is a list link on its coroutine's stack, whose data a broadcast clears. */
static gboolean wait_on(Cond *cond, int64_t deadline, gboolean cancellable)
{
    GList link = { .data = coro_self() };
    g_queue_push_tail_link(&cond->waiters, &link);
    while (link.data && !(cancellable && coro_cancelled()) && !deadline_passed(deadline))
        coro_park(deadline);
    if (link.data)
        g_queue_unlink(&cond->waiters, &link);
    return !link.data;
}

gboolean cond_wait(Cond *cond, int64_t deadline)
{
    return wait_on(cond, deadline, TRUE) && !coro_cancelled();
}

void cond_wait_through(Cond *cond)
{
    wait_on(cond, FOREVER, FALSE);
}

void cond_broadcast(Cond *cond)
{
    for (GList *link; (link = g_queue_pop_head_link(&cond->waiters));)
        coro_wake(g_steal_pointer(&link->data));
}

Held *lock_take(Lock *lock)
{
    g_queue_push_tail(&lock->queue, coro_self());
    while (g_queue_peek_head(&lock->queue) != coro_self())
        coro_park(FOREVER);
    return lock;
}

void lock_release(Held *lock)
{
    g_queue_pop_head(&lock->queue);
    if (lock_is_held(lock))
        coro_wake(g_queue_peek_head(&lock->queue));
}

gboolean lock_is_held(const Lock *lock)
{
    return lock->queue.length > 0;
}

Permit *semaphore_take(Semaphore *semaphore)
{
    g_queue_push_tail(&semaphore->queue, coro_self());
    while ((guint)g_queue_index(&semaphore->queue, coro_self()) >= semaphore->limit) {
        if (coro_cancelled()) {
            g_queue_remove(&semaphore->queue, coro_self());
            return NULL;
        }
        coro_park(FOREVER);
    }
    return semaphore;
}

void semaphore_release(Permit *semaphore)
{
    g_queue_remove(&semaphore->queue, coro_self());
    Coro *next = g_queue_peek_nth(&semaphore->queue, semaphore->limit - 1);
    if (next)
        coro_wake(next);
}

typedef struct {
    ParallelFunc func;
    void *arg;
    size_t next, count;
    GError *error;
} Work;

static void work_through(void *arg)
{
    Work *work = arg;
    while (!work->error && work->next < work->count) {
        g_autoptr(GError) error = NULL;
        if (!work->func(work->arg, work->next++, &error) && !work->error)
            work->error = g_steal_pointer(&error);
    }
}

gboolean parallel_for(size_t count, size_t width, ParallelFunc func, void *arg, GError **error)
{
    Work work = { .func = func, .arg = arg, .count = count };
    g_autoptr(GPtrArray) workers = g_ptr_array_new();
    while (workers->len < MIN(width, count))
        g_ptr_array_add(workers, coro_start(work_through, &work));
    for (guint i = 0; i < workers->len; i++)
        coro_join(workers->pdata[i]);
    if (!work.error)
        return TRUE;
    g_propagate_error(error, work.error);
    return FALSE;
}
