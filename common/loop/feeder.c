#include "common/loop/feeder.h"

#include <fcntl.h>

#include "common/base/file.h"
#include "common/loop/coro.h"
#include "common/loop/socket.h"

struct Feeder {
    ConsumeFunc func;
    void *arg;
    int ours, theirs;
    Coro *waiter;
    GError *error;
};

static gboolean consume(void *arg, GError **error)
{
    Feeder *feeder = arg;
    auto_fd input = g_steal_fd(&feeder->theirs);
    return feeder->func(input, feeder->arg, error);
}

static void await_consumer(void *arg)
{
    Feeder *feeder = arg;
    loop_offload(consume, feeder, &feeder->error);
}

Feeder *feeder_start(ConsumeFunc func, void *arg, GError **error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
        error_set_errno(error, "make a socket");
        return NULL;
    }
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    Feeder *feeder =
        g_memdup2(&(Feeder){ .func = func, .arg = arg, .ours = ends[0], .theirs = ends[1] }, sizeof *feeder);
    feeder->waiter = coro_start(await_consumer, feeder);
    return feeder;
}

gboolean feeder_write(Feeder *feeder, Binary data, GError **error)
{
    g_autoptr(GError) ignored =
        NULL; /* A write fails when the consumer has returned, and its result counts. */
    return (feeder->waiter && socket_write(feeder->ours, data, &ignored)) ||
           (coro_check(error) && feeder_finish(feeder, error));
}

gboolean feeder_finish(Feeder *feeder, GError **error)
{
    fd_clear(&feeder->ours);
    g_clear_pointer(&feeder->waiter, coro_join);
    return !feeder->error || fail_with(error, feeder->error);
}

void feeder_free(Feeder *feeder)
{
    g_autoptr(GError) ignored = NULL;
    feeder_finish(feeder, &ignored);
    g_clear_error(&feeder->error);
    g_free(feeder);
}
