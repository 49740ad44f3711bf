/* The agent makes the socket inside the sandbox's network namespace, where only the sandbox can answer. */
#include <event2/event.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include "common/base/file.h"
#include "common/loop/socket.h"
#include "common/loop/sync.h"
#include "nodeagent/calls/call.h"
#include "proto/limits.h"

#define READ_BYTES (64 * KIB)
#define CONNECT_MS 10000
/* After a wake, for the template's services to listen. */
#define SERVICES_TIMEOUT_MS 30000

typedef struct {
    const SandboxCall *call;
    const Api__ForwardRequest *first;
    int family, fd;
    gboolean input_ended;
    Cond changed;
} Connection;

static gboolean open_socket(void *arg, GError **error)
{
    Connection *connection = arg;
    connection->fd = socket(connection->family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    return connection->fd >= 0 || errno == EAFNOSUPPORT || fail_errno(error, "open a socket");
}

/* With nobody listening, the kernel may pick that very port, and connect the socket to itself. */
static gboolean is_its_own_peer(int fd, uint16_t port)
{
    struct sockaddr_in6 own = { 0 }; /* The port has the same place in both families. */
    return getsockname(fd, (struct sockaddr *)&own, &(socklen_t){ sizeof own }) == 0 && own.sin6_port == port;
}

/* `is_connected` stays FALSE if nothing listens there. */
static gboolean try_family(Connection *connection, int family, gboolean *is_connected, GError **error)
{
    const SandboxCall *call = connection->call;
    uint16_t port = htons(connection->first->port);
    struct sockaddr_in ipv4 = { AF_INET, port, { htonl(INADDR_LOOPBACK) } };
    struct sockaddr_in6 ipv6 = { AF_INET6, port, .sin6_addr = IN6ADDR_LOOPBACK_INIT };
    fd_clear(&connection->fd);
    connection->family = family;
    if (!sandbox_run_in_network(call->sandbox, open_socket, connection, error)) {
        error_recode(error, error_is(*error, ERR_NOT_FOUND) ? ERR_ABORTED : error_code(*error));
        return FALSE;
    }
    int fd = connection->fd, cause = 0;
    if ((family == AF_INET ? connect(fd, &ipv4, sizeof ipv4) : connect(fd, &ipv6, sizeof ipv6)) < 0 &&
        errno != EINPROGRESS)
        return TRUE;
    if (!coro_wait_fd(fd, EV_WRITE, deadline_in(CONNECT_MS)))
        return coro_check(error) &&
               fail(error, ERR_TIMEOUT, "the server on port %u accepts no connection", ntohs(port));
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    *is_connected = getsockopt(fd, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){ sizeof cause }) == 0 &&
                    !cause && !is_its_own_peer(fd, port);
    return TRUE;
}

static gboolean reach_server(Connection *connection, GError **error)
{
    const SandboxCall *call = connection->call;
    int64_t deadline =
        call->assignment->spec->n_services ? call->launched_at + SERVICES_TIMEOUT_MS * 1000L : 0;
    for (int64_t delay_ms = 5; coro_check(error); coro_back_off(&delay_ms, 100)) {
        gboolean is_connected = FALSE;
        if (try_family(connection, AF_INET, &is_connected, error) && !is_connected)
            try_family(connection, AF_INET6, &is_connected, error);
        if (is_connected)
            return TRUE;
        if (*error || deadline_passed(deadline))
            break;
    }
    return !*error &&
           fail(error, ERR_PRECONDITION, "nothing in the runner listens on port %u", connection->first->port);
}

static void relay_input(void *arg)
{
    Connection *connection = arg;
    g_autoptr(GError) error = NULL;
    for (gboolean goes_on = socket_write(connection->fd, connection->first->data, &error); goes_on;) {
        g_autoptr(Arena) arena = arena_new();
        const Api__ForwardRequest *request = call_receive(connection->call, arena, &error);
        goes_on = request && socket_write(connection->fd, request->data, &error);
    }
    if (!error)
        shutdown(connection->fd, SHUT_WR);
    connection->input_ended = TRUE;
    cond_broadcast(&connection->changed);
}

static gboolean relay_output(Connection *connection, GError **error)
{
    g_autofree uint8_t *data = g_malloc(READ_BYTES);
    Api__ForwardResponse response = API__FORWARD_RESPONSE__INIT;
    while (call_send(connection->call, &response, error) && !response.end) {
        ssize_t size = socket_read(connection->fd, data, READ_BYTES, error);
        if (size < 0)
            return fail_in(error, "the connection to port %u: ", connection->first->port);
        response.data = (Binary){ size, data };
        response.end = !size;
    }
    while (!*error && !connection->input_ended)
        if (!cond_wait(&connection->changed, FOREVER))
            return coro_check(error);
    return !*error;
}

CALL_HANDLER(call_forward)
{
    Connection connection = { .call = call, .first = first, .fd = -1 };
    gboolean ok = reach_server(&connection, error);
    if (ok) {
        g_autoptr(Coro) input = coro_start(relay_input, &connection);
        ok = relay_output(&connection, error);
    }
    if (!ok) /* A stream that has broken off must not look complete. */
        setsockopt(connection.fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
    fd_clear(&connection.fd);
    return ok;
}
