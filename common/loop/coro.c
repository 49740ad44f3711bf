/* The checked longjmp() refuses a jump to another stack. */
#undef _FORTIFY_SOURCE
#include "common/loop/coro.h"

#include <event2/event.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "common/loop/stall.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#include <sanitizer/lsan_interface.h>
#else
#define __sanitizer_start_switch_fiber(...) ((void)0)
#define __sanitizer_finish_switch_fiber(...) ((void)0)
#define __asan_unpoison_memory_region(...) ((void)0)
#define __lsan_register_root_region(...) ((void)0)
#define __lsan_unregister_root_region(...) ((void)0)
#endif

/* Only the pages that are touched cost memory. gRPC and OpenSSL run on these stacks too. */
#define STACK_BYTES ((size_t)512 * 1024)
#define GUARD_BYTES ((size_t)64 * 1024)
#define SPARE_STACKS 64

typedef struct {
    sigjmp_buf registers;
    gboolean has_run; /* `registers` is valid only once this is set. */
    const void *stack;
    size_t stack_bytes;
} Context;

struct Coro {
    Context context;
    LoopFunc func;
    void *arg;
    struct event *resume; /* Activated by a wake, or timed out by a deadline. */
    Coro *joiner;
    gboolean detached, cancelled, finished;
};

static Context loop_context;
static Coro *current;
static GQueue spare_stacks;

int64_t deadline_in(int64_t ms)
{
    return g_get_monotonic_time() + ms * 1000;
}

gboolean deadline_passed(int64_t deadline)
{
    return g_get_monotonic_time() >= deadline;
}

int64_t boot_time_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec * G_USEC_PER_SEC + now.tv_nsec / 1000;
}

static void *stack_take(void)
{
    char *stack = g_queue_pop_head(&spare_stacks);
    if (!stack) {
        char *guard = mmap(NULL, GUARD_BYTES + STACK_BYTES, PROT_NONE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
        if (guard == MAP_FAILED || mprotect(guard + GUARD_BYTES, STACK_BYTES, PROT_READ | PROT_WRITE) < 0)
            g_error("cannot allocate a coroutine's stack: %s", g_strerror(errno));
        stack = guard + GUARD_BYTES;
    }
    __lsan_register_root_region(stack, STACK_BYTES);
    return stack;
}

static void stack_release(char *stack)
{
    __lsan_unregister_root_region(stack, STACK_BYTES);
    __asan_unpoison_memory_region(stack, STACK_BYTES);
    if (spare_stacks.length < SPARE_STACKS)
        g_queue_push_head(&spare_stacks, stack);
    else
        munmap(stack - GUARD_BYTES, GUARD_BYTES + STACK_BYTES);
}

static void enter(void);

/* Not inlined: the compiler takes getcontext() for setjmp(), and would distrust the caller's variables. */
static G_GNUC_NO_INLINE void begin(const Context *context)
{
    static ucontext_t first;
    getcontext(&first);
    first.uc_stack = (stack_t){ .ss_sp = (void *)context->stack, .ss_size = context->stack_bytes };
    makecontext(&first, enter, 0);
    setcontext(&first);
}

/* swapcontext() would make system calls for the signal mask. The fiber calls tell ASan of the other stack. */
static void switch_context(Context *from, Context *to)
{
    G_GNUC_UNUSED void *fake_stack = NULL;
    from->has_run = TRUE;
    if (!sigsetjmp(from->registers, 0)) {
        __sanitizer_start_switch_fiber(&fake_stack, to->stack, to->stack_bytes);
        if (to->has_run)
            siglongjmp(to->registers, 1);
        begin(to);
    }
    __sanitizer_finish_switch_fiber(fake_stack, NULL, NULL);
}

static void enter(void)
{
    __sanitizer_finish_switch_fiber(NULL, &loop_context.stack, &loop_context.stack_bytes);
    current->func(current->arg);
    current->finished = TRUE;
    __sanitizer_start_switch_fiber(NULL, loop_context.stack, loop_context.stack_bytes);
    siglongjmp(loop_context.registers, 1);
}

static void resume(evutil_socket_t unused, short events, void *arg)
{
    Coro *coro = current = arg;
    stall_begin_iteration();
    switch_context(&loop_context, &coro->context);
    current = NULL;
    if (!coro->finished)
        return;
    event_free(coro->resume);
    stack_release((char *)coro->context.stack);
    if (coro->joiner)
        coro_wake(coro->joiner);
    if (coro->detached)
        g_free(coro);
}

Coro *coro_start(LoopFunc func, void *arg)
{
    Coro *coro = g_new0(Coro, 1);
    coro->func = func;
    coro->arg = arg;
    coro->resume = evtimer_new(loop_base(), resume, coro);
    coro->context.stack = stack_take();
    coro->context.stack_bytes = STACK_BYTES;
    coro_wake(coro);
    return coro;
}

Coro *coro_spawn(LoopFunc func, void *arg)
{
    Coro *coro = coro_start(func, arg);
    coro->detached = TRUE;
    return coro;
}

void coro_join(Coro *coro)
{
    coro->joiner = coro_self();
    while (!coro->finished)
        coro_park(FOREVER);
    g_free(coro);
}

void coro_cancel(Coro *coro)
{
    coro->cancelled = TRUE;
    coro_wake(coro);
}

void coro_stop(Coro *coro)
{
    coro_cancel(coro);
    coro_join(coro);
}

Coro *coro_self(void)
{
    g_assert(current);
    return current;
}

gboolean coro_is_cancelled(const Coro *coro)
{
    return coro->cancelled;
}

gboolean coro_check(GError **error)
{
    return !coro_cancelled() || fail(error, ERR_CANCELLED, "cancelled");
}

void coro_park(int64_t deadline)
{
    Coro *self = coro_self();
    if (deadline != FOREVER) {
        int64_t wait_us = MAX(deadline - g_get_monotonic_time(), 0);
        evtimer_add(self->resume, (&(struct timeval){ wait_us / G_USEC_PER_SEC, wait_us % G_USEC_PER_SEC }));
    }
    switch_context(&self->context, &loop_context);
    evtimer_del(self->resume);
}

void coro_wake(Coro *coro)
{
    if (!coro->finished && coro != current)
        event_active(coro->resume, EV_TIMEOUT, 0);
}

static gboolean sleep_until(int64_t deadline)
{
    while (!coro_cancelled() && !deadline_passed(deadline))
        coro_park(deadline);
    return !coro_cancelled();
}

gboolean coro_sleep(int64_t ms)
{
    return sleep_until(deadline_in(ms));
}

gboolean coro_sleep_to_beat(int64_t ms)
{
    int64_t deadline = deadline_in(ms);
    return sleep_until(deadline - deadline % (ms * 1000));
}

gboolean coro_back_off(int64_t *delay_ms, int64_t limit_ms)
{
    int64_t jittered_ms = (int64_t)((double)*delay_ms * g_random_double_range(0.75, 1.25));
    *delay_ms = MIN(*delay_ms * 2, limit_ms);
    return coro_sleep(jittered_ms);
}

typedef struct {
    Coro *coro;
    gboolean ready;
} FdWait;

static void on_fd_ready(evutil_socket_t fd, short events, void *arg)
{
    FdWait *wait = arg;
    wait->ready = TRUE;
    coro_wake(wait->coro);
}

gboolean coro_wait_fd(int fd, short events, int64_t deadline)
{
    FdWait wait = { .coro = coro_self() };
    struct event *event = event_new(loop_base(), fd, events, on_fd_ready, &wait);
    event_add(event, NULL);
    while (!wait.ready && !coro_cancelled() && !deadline_passed(deadline))
        coro_park(deadline);
    event_free(event);
    return wait.ready;
}
