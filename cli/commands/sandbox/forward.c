/* Forwards a local port to a port in a runner. Each connection is a call of its own. */
#include <arpa/inet.h>
#include <event2/event.h>
#include <netinet/tcp.h>

#include "cli/commands/runners/runners.h"
#include "cli/commands/shared/commands.h"
#include "cli/shell/client.h"
#include "cli/shell/output.h"
#include "common/base/file.h"
#include "common/loop/socket.h"
#include "proto/limits.h"

#define READ_BYTES (64 * KIB)
#define ACCEPT_PAUSE_MS 100

typedef struct {
    Cli *cli;
    uint32_t port;
    int fd;
    RpcCall *call;
    Coro *handler;
    gboolean has_local_side_gone; /* That is normal, so it gets no notice. */
} Connection;

static void relay_input(void *arg)
{
    const Connection *connection = arg;
    g_autofree uint8_t *data = g_malloc(READ_BYTES);
    Api__ForwardRequest request = API__FORWARD_REQUEST__INIT;
    g_autoptr(GError) ignored = NULL;
    ssize_t size = 0;
    while ((size = socket_read(connection->fd, data, READ_BYTES, &ignored)) > 0) {
        request.data = (Binary){ size, data };
        if (!client_send(connection->call, &request))
            return;
    }
    if (!size)
        rpc_close_send(connection->call);
    else
        coro_cancel(connection->handler);
}

/* Until the server has accepted, nothing has been sent, and the call can be made again. */
static gboolean open_call(Connection *connection, GError **error)
{
    Api__ForwardRequest request = API__FORWARD_REQUEST__INIT;
    request.name = connection->cli->operands[0];
    request.port = connection->port;
    Retry retry = { 0 };
    do {
        g_autoptr(Arena) arena = arena_new();
        g_autoptr(RpcCall) call = rpc_open(connection->cli->channel, "Forward", NULL, 0);
        client_send(call, &request);
        if (rpc_receive(call, arena, error))
            connection->call = g_steal_pointer(&call);
    } while (client_retry(&retry, error));
    return connection->call != NULL;
}

/* Relays until the call ends. Fails if either side breaks off. */
static gboolean relay(Connection *connection, GError **error)
{
    g_autoptr(RpcCall) call = connection->call;
    g_autoptr(Coro) input = coro_start(relay_input, connection);
    for (;;) {
        g_autoptr(Arena) arena = arena_new();
        const Api__ForwardResponse *response = rpc_receive(call, arena, error);
        if (!response)
            return !*error;
        if (!socket_write(connection->fd, response->data, error)) {
            connection->has_local_side_gone = TRUE;
            return FALSE;
        }
        if (response->end)
            shutdown(connection->fd, SHUT_WR);
    }
}

static void serve(void *arg)
{
    g_autofree Connection *connection = arg;
    auto_fd fd = connection->fd;
    g_autoptr(GError) error = NULL;
    connection->handler = coro_self();
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    if (open_call(connection, &error) && relay(connection, &error))
        return;
    /* The connection is reset, so that a truncated stream does not look complete. */
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1, .l_linger = 0 },
               sizeof(struct linger));
    if (!connection->has_local_side_gone && !coro_cancelled())
        output_notice("%s", error->message);
}

static gboolean parse_ports(const char *text, guint64 *local, guint64 *remote, GError **error)
{
    g_auto(GStrv) ports = g_strsplit(text, ":", 2);
    return (*ports && g_ascii_string_to_unsigned(ports[0], 10, 0, UINT16_MAX, local, NULL) &&
            g_ascii_string_to_unsigned(ports[1] ? ports[1] : ports[0], 10, 1, UINT16_MAX, remote, NULL)) ||
           fail(error, ERR_INVALID,
                "\"%s\" is not LOCAL:PORT, two ports up to 65535, of which the first may be 0 for any", text);
}

static gboolean forward(Cli *cli, GError **error)
{
    guint64 local = 0, remote = 0;
    const char *host = *cli_option(cli, "address") ? cli_option(cli, "address") : "127.0.0.1";
    if (!parse_ports(cli->operands[1], &local, &remote, error))
        return FALSE;
    struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(local) };
    if (inet_pton(AF_INET, host, &address.sin_addr) != 1)
        return fail(error, ERR_INVALID, "--address: \"%s\" is not an IPv4 address", host);
    auto_fd listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
        bind(listener, &address, sizeof address) < 0 || listen(listener, SOMAXCONN) < 0 ||
        getsockname(listener, &address, &(socklen_t){ sizeof address }) < 0)
        return fail_errno(error, "listen on %s:%u", host, (unsigned)local);
    if (!runner_fetch(cli, cli->operands[0], error))
        return FALSE;
    int port = ntohs(address.sin_port);
    output_result(cli,
                  json_pack("{ss si ss si}", "address", host, "local_port", port, "name", cli->operands[0],
                            "port", (int)remote),
                  arena_printf(cli->arena, "Forwarding %s:%d to port %d of %s", host, port, (int)remote,
                               cli->operands[0]));

    while (coro_wait_fd(listener, EV_READ, FOREVER)) {
        int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0)
            coro_spawn(serve,
                       g_memdup2(&(Connection){ .cli = cli, .port = remote, .fd = fd }, sizeof(Connection)));
        else if (errno != EAGAIN)
            coro_sleep(ACCEPT_PAUSE_MS); /* Descriptors have run out, until a connection ends. */
    }
    return TRUE;
}

const Command forward_commands[] = {
    { .name = "forward",
      .operands = "NAME LOCAL:PORT",
      .least = 2,
      .most = 2,
      .summary = "Forward a local port to a server in a runner, until interrupted",
      .run = forward,
      .options = OPTIONS({ "address", "ADDRESS", "Listen there, in place of 127.0.0.1" }) },
    { NULL },
};
