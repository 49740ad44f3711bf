#include "nodeagent/init/core/events.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#define EVENTS_AT_ONCE 64

static int poller;

void events_open(void)
{
    poller = epoll_create1(EPOLL_CLOEXEC);
}

void events_watch(int fd, bool *due)
{
    struct epoll_event event = { EPOLLIN | EPOLLOUT | EPOLLET, { .ptr = due } };
    if (fcntl(fd, F_SETFL, O_NONBLOCK) < 0 ||
        (epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event) < 0 &&
         (errno != EEXIST || epoll_ctl(poller, EPOLL_CTL_MOD, fd, &event) < 0)))
        _exit(EXIT_FAILURE);
    *due = true;
}

void events_close(int *fd)
{
    if (*fd < 0)
        return;
    /* Closing is not enough while a child that has not yet reached exec holds a copy. */
    epoll_ctl(poller, EPOLL_CTL_DEL, *fd, NULL);
    close(*fd);
    *fd = -1;
}

void events_wait(int64_t until_ms)
{
    struct epoll_event events[EVENTS_AT_ONCE];
    int timeout_ms = until_ms == NEVER ? -1 : (int)MIN(MAX(until_ms - now_ms(), 0), INT_MAX);
    for (int count = epoll_wait(poller, events, EVENTS_AT_ONCE, timeout_ms); count > 0; count--)
        *(bool *)events[count - 1].data.ptr = true;
}

int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void *must_have(void *memory)
{
    if (!memory)
        _exit(EXIT_FAILURE);
    return memory;
}
