#include "common/loop/events.h"

#include <event2/event.h>
#include <glib.h>
#include <sys/eventfd.h>

#include "common/loop/stall.h"

typedef struct {
    LoopFunc func;
    void *arg;
} Post;

static struct {
    struct event_base *base;
    GAsyncQueue *posts;
    int wakeup_fd; /* An eventfd that counts the posts. */
} loop;

static void run_posts(evutil_socket_t fd, short events, void *unused)
{
    eventfd_t count = 0;
    stall_begin_iteration();
    eventfd_read(fd, &count);
    for (; count; count--) {
        g_autofree Post *post = g_async_queue_pop(loop.posts);
        post->func(post->arg);
    }
}

void loop_post(LoopFunc func, void *arg)
{
    g_async_queue_push(loop.posts, g_memdup2(&(Post){ func, arg }, sizeof(Post)));
    eventfd_write(loop.wakeup_fd, 1);
}

struct event_base *loop_base(void)
{
    if (loop.base)
        return loop.base;
    struct event_config *config = event_config_new();
    event_config_set_flag(config, EVENT_BASE_FLAG_NO_CACHE_TIME | EVENT_BASE_FLAG_PRECISE_TIMER);
    loop.base = event_base_new_with_config(config);
    event_config_free(config);
    loop.wakeup_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (!loop.base || loop.wakeup_fd < 0)
        g_error("cannot create the event loop");
    loop.posts = g_async_queue_new();
    event_add(event_new(loop.base, loop.wakeup_fd, EV_READ | EV_PERSIST, run_posts, NULL), NULL);
    return loop.base;
}
