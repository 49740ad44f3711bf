/* How coroutines wait for each other. A zeroed Cond or Lock is ready for use and needs no cleanup. */
#pragma once
#include "common/loop/coro.h"

typedef struct {
    GQueue waiters;
} Cond;

/* Yields until the next broadcast. FALSE if cancelled, or at the deadline. */
gboolean cond_wait(Cond *cond, int64_t deadline);
/* Yields until the next broadcast, even if cancelled. */
void cond_wait_through(Cond *cond);
void cond_broadcast(Cond *cond);

/* Coroutines get the lock in the order in which they asked for it. */
typedef struct {
    GQueue queue; /* The holder, then those who wait. */
} Lock;

/* Use as `g_autoptr(Held) held = lock_take(&lock);`. Yields. */
typedef Lock Held;
Held *lock_take(Lock *lock);
void lock_release(Held *lock);
gboolean lock_is_held(const Lock *lock);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Held, lock_release)

/* A lock that `limit` coroutines can hold at once. */
typedef struct {
    guint limit;
    GQueue queue; /* The holders, then those who wait. */
} Semaphore;

/* Use as `g_autoptr(Permit) permit = semaphore_take(&semaphore);`. Yields. NULL if cancelled. */
typedef Semaphore Permit;
Permit *semaphore_take(Semaphore *semaphore);
void semaphore_release(Permit *semaphore);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Permit, semaphore_release)

/* Calls `func` for each index below `count`, in order, with up to `width` calls in progress. After the first
 * error no call is begun; it is returned when those in progress have ended. */
typedef gboolean (*ParallelFunc)(void *arg, size_t index, GError **error);
gboolean parallel_for(size_t count, size_t width, ParallelFunc func, void *arg, GError **error);
