#include "common/loop/socket.h"

#include <event2/event.h>
#include <sys/socket.h>

#include "common/loop/coro.h"

static gboolean await_ready(int fd, short events, GError **error)
{
    if (errno != EAGAIN)
        return fail(error, ERR_UNAVAILABLE, "%s", g_strerror(errno));
    return coro_wait_fd(fd, events, FOREVER) || coro_check(error);
}

ssize_t socket_read(int fd, void *data, size_t size, GError **error)
{
    ssize_t count = 0;
    while ((count = recv(fd, data, size, 0)) < 0 && await_ready(fd, EV_READ, error))
        ;
    return count;
}

gboolean socket_write(int fd, Binary data, GError **error)
{
    for (size_t sent = 0; sent < data.len;) {
        ssize_t count = send(fd, data.data + sent, data.len - sent, MSG_NOSIGNAL);
        if (count < 0 && !await_ready(fd, EV_WRITE, error))
            return FALSE;
        sent += MAX(count, 0);
    }
    return TRUE;
}
