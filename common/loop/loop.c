#include "common/loop/loop.h"

#include <event2/event.h>
#include <signal.h>
#include <stdio.h>
#include <sys/eventfd.h>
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
} Post;

typedef struct {
    BlockingFunc func;
    void *arg;
    GError **error;
    Coro *waiter;
    gboolean result, done;
} Job;

static struct {
    struct event_base *base;
    GAsyncQueue *posts;
    int doorbell;
    GThreadPool *pool;
} loop;

static void run_posts(evutil_socket_t fd, short events, void *unused)
{
    eventfd_t count = 0;
    stall_begin_turn();
    eventfd_read(fd, &count);
    for (; count; count--) {
        g_autofree Post *post = g_async_queue_pop(loop.posts);
        post->func(post->arg);
    }
}

void loop_post(LoopFunc func, void *arg)
{
    g_async_queue_push(loop.posts, g_memdup2(&(Post){ func, arg }, sizeof(Post)));
    eventfd_write(loop.doorbell, 1);
}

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

gboolean loop_offload(BlockingFunc func, void *arg, GError **error)
{
    Job job = { .func = func, .arg = arg, .error = error, .waiter = coro_self() };
    g_thread_pool_push(loop.pool, &job, NULL);
    while (!job.done)
        coro_park(FOREVER);
    return job.result;
}

struct event_base *loop_base(void)
{
    if (loop.base)
        return loop.base;
    struct event_config *config = event_config_new();
    event_config_set_flag(config, EVENT_BASE_FLAG_NO_CACHE_TIME | EVENT_BASE_FLAG_PRECISE_TIMER);
    loop.base = event_base_new_with_config(config);
    event_config_free(config);
    loop.doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (!loop.base || loop.doorbell < 0)
        g_error("cannot create the event loop");
    loop.posts = g_async_queue_new();
    loop.pool = g_thread_pool_new(run_job, NULL, POOL_THREADS, FALSE, NULL);
    g_thread_pool_set_max_unused_threads(POOL_THREADS);
    event_add(event_new(loop.base, loop.doorbell, EV_READ | EV_PERSIST, run_posts, NULL), NULL);
    return loop.base;
}

static void run_main(void *arg)
{
    const Post *main_call = arg;
    main_call->func(main_call->arg);
    event_base_loopbreak(loop.base);
}

void loop_run(LoopFunc main, void *arg)
{
    signal(SIGPIPE, SIG_IGN);
    Post main_call = { main, arg };
    coro_spawn(run_main, &main_call);
    while (event_base_loop(loop_base(), EVLOOP_ONCE) == 0 && !event_base_got_break(loop.base))
        stall_end_turn();
}

static void on_stop_signal(evutil_socket_t number, short events, void *stop)
{
    cond_broadcast(stop);
}

static void on_signal(evutil_socket_t number, short events, void *arg)
{
    const Post *handler = arg;
    coro_spawn(handler->func, handler->arg);
}

void loop_on_signal(int number, LoopFunc func, void *arg)
{
    struct sigaction old;
    if (sigaction(number, NULL, &old) == 0 && old.sa_handler != SIG_IGN)
        event_add(evsignal_new(loop.base, number, on_signal, g_memdup2(&(Post){ func, arg }, sizeof(Post))),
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
    struct event *interrupt = evsignal_new(loop.base, SIGINT, on_stop_signal, &stop);
    struct event *terminate = evsignal_new(loop.base, SIGTERM, on_stop_signal, &stop);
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
