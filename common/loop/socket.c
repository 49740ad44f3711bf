#include "common/loop/socket.h"

#include <event2/event.h>
#include <fcntl.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/loop/coro.h"

/* The address goes through a descriptor, since a socket's path can have only 107 bytes. */
static int open_socket(const char *folder, const char *name, int type,
                       int (*operation)(int, __CONST_SOCKADDR_ARG, socklen_t))
{
    auto_fd parent = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    auto_fd fd = parent < 0 ? -1 : socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = { AF_UNIX };
    g_snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s", parent, name);
    return fd >= 0 && operation(fd, (struct sockaddr *)&address, sizeof address) == 0 ? g_steal_fd(&fd) : -1;
}

int socket_listen(const char *folder, const char *name, int type, GError **error)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    unlink(path);
    auto_fd fd = open_socket(folder, name, type, bind);
    if (fd >= 0 && listen(fd, SOMAXCONN) == 0)
        return g_steal_fd(&fd);
    error_set_errno(error, "listen on %s", path);
    return -1;
}

int socket_connect(const char *folder, const char *name, int type)
{
    return open_socket(folder, name, type, connect);
}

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
