/* Coroutines on the loop's thread. Code runs undisturbed until it calls something that yields.
 *
 * Once a coroutine is cancelled, its current and later waits return early: sleeps, conditions, descriptors
 * and gRPC calls. Locks, jobs of the thread pool and http_read_all() run to their end. */
#pragma once
#include <stdint.h>

#include "common/loop/loop.h"

typedef struct Coro Coro;

/* Deadlines are microseconds on the monotonic clock. */
#define FOREVER INT64_MAX
int64_t deadline_in(int64_t ms);
gboolean deadline_passed(int64_t deadline);
/* Leases use this clock, because it also counts while the machine is suspended. */
int64_t boot_time_us(void);
#define boot_time_ms() (boot_time_us() / 1000)

/* Both start `func` in the loop's next iteration. A started coroutine must be joined or stopped. A spawned
 * one is freed when it returns. */
Coro *coro_spawn(LoopFunc func, void *arg);
Coro *coro_start(LoopFunc func, void *arg);
/* Yields until the coroutine has returned, and frees it. */
void coro_join(Coro *coro);
void coro_cancel(Coro *coro);
/* Cancels and joins. */
void coro_stop(Coro *coro);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Coro, coro_stop)

Coro *coro_self(void);
gboolean coro_is_cancelled(const Coro *coro);
#define coro_cancelled() coro_is_cancelled(coro_self())
/* Sets ERR_CANCELLED if this coroutine is cancelled. */
gboolean coro_check(GError **error);

/* Yields until woken, cancelled, or the deadline. Callers loop on their own condition. */
void coro_park(int64_t deadline);
void coro_wake(Coro *coro);

/* FALSE if cancelled. */
gboolean coro_sleep(int64_t ms);
/* The same, until the monotonic clock next reaches a multiple of `ms`. Periodic work then shares its
 * wake-ups, which cost an idle daemon more than the work does. */
gboolean coro_sleep_to_beat(int64_t ms);
/* Sleeps for about *delay_ms, then doubles it up to the limit. FALSE if cancelled. */
gboolean coro_back_off(int64_t *delay_ms, int64_t limit_ms);
/* `events` is EV_READ or EV_WRITE. FALSE if cancelled, or at the deadline. */
gboolean coro_wait_fd(int fd, short events, int64_t deadline);
