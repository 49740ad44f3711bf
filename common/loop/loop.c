#include "common/loop/loop.h"

#include <event2/event.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/loop/coro.h"
#include "common/loop/stall.h"
#include "common/loop/sync.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

/* Most jobs wait for a disk, so there are more threads than cores. Each waiting job has a parked coroutine,
 * which bounds the queue. */
#define POOL_THREADS 32

typedef struct {
    LoopFunc func;
    void *arg;
} Callback;

typedef struct {
    BlockingFunc func;
    void *arg;
    GError **error;
    Coro *waiter;
    gboolean result, done;
} Job;

static void finish_job(void *arg)
{
    Job *job = arg;
    job->done = TRUE;
    coro_wake(job->waiter);
}

static void run_job(void *arg, void *unused)
{
    Job *job = arg;
    job->result = job->func(job->arg, job->error);
    loop_post(finish_job, job);
}

static GThreadPool *thread_pool(void)
{
    static GThreadPool *pool;
    if (!pool) {
        pool = g_thread_pool_new(run_job, NULL, POOL_THREADS, FALSE, NULL);
        g_thread_pool_set_max_unused_threads(POOL_THREADS);
    }
    return pool;
}

gboolean loop_offload(BlockingFunc func, void *arg, GError **error)
{
    Job job = { .func = func, .arg = arg, .error = error, .waiter = coro_self() };
    g_thread_pool_push(thread_pool(), &job, NULL);
    while (!job.done)
        coro_park(FOREVER);
    return job.result;
}

static void run_main(void *arg)
{
    const Callback *main_call = arg;
    main_call->func(main_call->arg);
    event_base_loopbreak(loop_base());
}

void loop_run(LoopFunc main, void *arg)
{
    signal(SIGPIPE, SIG_IGN);
    Callback main_call = { .func = main, .arg = arg };
    coro_spawn(run_main, &main_call);
    while (event_base_loop(loop_base(), EVLOOP_ONCE) == 0 && !event_base_got_break(loop_base()))
        stall_end_iteration();
}

static void on_stop_signal(evutil_socket_t number, short events, void *stop)
{
    cond_broadcast(stop);
}

static void on_signal(evutil_socket_t number, short events, void *arg)
{
    const Callback *handler = arg;
    coro_spawn(handler->func, handler->arg);
}

void loop_on_signal(int number, LoopFunc func, void *arg)
{
    struct sigaction old;
    if (sigaction(number, NULL, &old) == 0 && old.sa_handler != SIG_IGN)
        event_add(evsignal_new(loop_base(), number, on_signal,
                               g_memdup2(&(Callback){ .func = func, .arg = arg }, sizeof(Callback))),
                  NULL);
}

static gboolean remove_tree(void *path, GError **error)
{
    return tree_remove(path, error);
}

gboolean loop_remove_tree(const char *path, GError **error)
{
    return loop_offload(remove_tree, (void *)path, error);
}

void loop_wait_for_stop(void)
{
    Cond stop = { 0 };
    struct event *interrupt = evsignal_new(loop_base(), SIGINT, on_stop_signal, &stop);
    struct event *terminate = evsignal_new(loop_base(), SIGTERM, on_stop_signal, &stop);
    event_add(interrupt, NULL);
    event_add(terminate, NULL);
    cond_wait(&stop, FOREVER);
    event_free(interrupt);
    event_free(terminate);
}

void loop_exit(int status)
{
    fflush(NULL);
#ifdef __SANITIZE_ADDRESS__
    __lsan_do_leak_check();
#endif
    _exit(status);
}
