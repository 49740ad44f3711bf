/* PID 1 of a sandbox. It reaps, and runs processes for the agent, which is the only one that can reach its
 * control socket. It outlives any agent. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "nodeagent/init/command.h"
#include "nodeagent/init/events.h"
#include "nodeagent/init/output.h"
#include "nodeagent/init/relay.h"

#define LIMIT_COMMANDS 1024

typedef struct Connection {
    struct Connection *next;
    Peer peer;
    bool due, has_command;
    Command command;
} Connection;

static Connection *connections;
static int command_count;

static void kill_on_request(const Frame *frame)
{
    WireKill order;
    memcpy(&order, frame->body, sizeof order);
    if (!order.pid)
        child_kill_in(relay_child(), order.delay_ms, WIRE_KILLED_ON_REQUEST);
    for (Connection *other = connections; other && order.pid; other = other->next)
        if (other->has_command && other->command.child.pid == order.pid)
            child_kill_in(&other->command.child, order.delay_ms, WIRE_KILLED_ON_REQUEST);
}

/* Returns why not, or NULL. */
static const char *serve(Connection *connection, const Frame *request)
{
    Peer *peer = &connection->peer;
    switch (request->type) {
    case WIRE_RUN_RUNNER:
        return relay_start(peer, request) ? NULL : strerror(errno);
    case WIRE_ATTACH_RUNNER:
        return relay_attach(peer, request) ? NULL : strerror(errno);
    case WIRE_RUN_COMMAND:
    case WIRE_RUN_PURGE:
        if (command_count >= LIMIT_COMMANDS)
            return "the runner has its limit of 1024 commands";
        if (!command_start(&connection->command, request, peer, &connection->due))
            return errno == EAGAIN ? "the runner has its limit of processes" : strerror(errno);
        connection->has_command = true;
        command_count++;
        break;
    case WIRE_KILL:
        kill_on_request(request);
        break;
    case WIRE_READ_OUTPUT:
        output_send_all(peer);
        break;
    default:
        return "this sandbox is too old for that; hibernate the runner and wake it";
    }
    peer_drop(peer, request);
    return NULL;
}

static bool advance(Connection *connection)
{
    Peer *peer = &connection->peer;
    Frame request;
    bool progress = peer_transfer(peer);
    if (connection->has_command)
        return command_advance(&connection->command, peer) || progress;
    if (!peer_peek(peer, &request))
        return progress;
    const char *refusal = serve(connection, &request);
    if (refusal) {
        peer_drop(peer, &request);
        peer_send(peer, WIRE_REFUSED, refusal, strlen(refusal), NULL, 0);
    }
    return true;
}

/* Returns when to call again at the latest. */
static int64_t advance_connections(void)
{
    int64_t next_ms = NEVER;
    for (Connection **link = &connections, *connection; (connection = *link);) {
        connection->due = connection->due && advance(connection);
        if (!connection->due && connection->peer.fd < 0 &&
            (!connection->has_command || command_is_over(&connection->command))) {
            *link = connection->next;
            command_count -= connection->has_command;
            peer_close(&connection->peer);
            free(connection);
            continue;
        }
        int64_t kill_at_ms = child_check(&connection->command.child);
        next_ms = connection->due ? 0 : MIN(next_ms, kill_at_ms);
        link = &connection->next;
    }
    return next_ms;
}

static void accept_connections(void)
{
    for (int fd; (fd = accept4(WIRE_CONTROL_FD, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
        Connection *connection = must_have(calloc(1, sizeof *connection));
        connection->peer.fd = fd;
        connection->next = connections;
        connections = connection;
        events_watch(fd, &connection->due);
    }
}

static void reap(int signals)
{
    struct signalfd_siginfo info;
    while (read(signals, &info, sizeof info) > 0)
        ;
    int status = 0;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        relay_note_exit(pid, status);
        for (Connection *connection = connections; connection; connection = connection->next)
            connection->due |= command_note_exit(&connection->command, pid, status);
    }
}

int main(void)
{
    static bool has_callers, has_exits;
    sigset_t exits;
    sigemptyset(&exits);
    sigaddset(&exits, SIGCHLD);
    signal(SIGPIPE, SIG_IGN);
    /* Not dumpable: no process of the sandbox can trace this one or take its descriptors. */
    if (getpid() != 1 || prctl(PR_SET_DUMPABLE, 0) < 0 || sigprocmask(SIG_BLOCK, &exits, NULL) < 0 ||
        fcntl(WIRE_CONTROL_FD, F_SETFD, FD_CLOEXEC) < 0)
        return EXIT_FAILURE;
    prctl(PR_SET_NAME, "torpor-init");
    int signals = signalfd(-1, &exits, SFD_CLOEXEC);
    events_open();
    events_watch(signals, &has_exits);
    events_watch(WIRE_CONTROL_FD, &has_callers);
    for (;;) {
        if (has_callers)
            accept_connections();
        if (has_exits)
            reap(signals);
        has_callers = has_exits = false;
        int64_t next_ms = advance_connections(), relay_ms = relay_advance();
        events_wait(MIN(next_ms, relay_ms));
    }
}
