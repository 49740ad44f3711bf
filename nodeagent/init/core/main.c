/* PID 1 of a sandbox. It reaps, and runs processes for the agent, which is the only one that can reach its
 * control socket. It outlives any agent. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "nodeagent/init/commands/commands.h"
#include "nodeagent/init/commands/failures.h"
#include "nodeagent/init/commands/supervisor.h"
#include "nodeagent/init/core/events.h"
#include "nodeagent/init/files/files.h"
#include "nodeagent/init/files/flush.h"
#include "nodeagent/init/runner/output.h"
#include "nodeagent/init/runner/relay.h"

/* A connection that no part of init has taken over. */
typedef struct Pending {
    struct Pending *next;
    Connection connection;
    bool due;
    bool watches_failures;
    uint64_t told_version; /* Of the failures. */
} Pending;

static Pending *all_pending;

/* Returns whether the connection has been taken over. */
static bool serve(Pending *pending, const Frame *request)
{
    Connection *connection = &pending->connection;
    uint32_t delay_ms = 0;
    switch (request->type) {
    case WIRE_RUN_COMMAND:
    case WIRE_RUN_PURGE:
    case WIRE_RESTART_SERVICE:
        return commands_start(connection, request);
    case WIRE_ATTACH_COMMAND:
        return commands_attach(connection, request);
    case WIRE_SIGNAL_COMMAND:
        commands_signal(connection, request);
        return false;
    case WIRE_LIST_COMMANDS:
        commands_list(connection);
        return false;
    case WIRE_WATCH_FAILURES:
        pending->watches_failures = true;
        return false;
    case WIRE_RUN_RUNNER:
        return relay_start(connection, request) || (child_refuse(connection), false);
    case WIRE_ATTACH_RUNNER:
        return relay_attach(connection, request);
    case WIRE_KILL_RUNNER:
        memcpy(&delay_ms, request->body, sizeof delay_ms);
        child_kill_in(relay_child(), delay_ms, WIRE_KILLED_ON_REQUEST);
        return false;
    case WIRE_READ_OUTPUT:
        output_send_all(connection);
        commands_send_results(connection);
        connection_send(connection, WIRE_EXIT, &(WireExit){ 0 }, sizeof(WireExit), NULL, 0);
        return false;
    case WIRE_FILES:
        return files_start(connection, request) || (child_refuse(connection), false);
    default:
        connection_refuse(connection, ENOSYS,
                          "this sandbox is too old for that; hibernate the runner and wake it");
        return false;
    }
}

static bool advance(Pending *pending)
{
    Connection *connection = &pending->connection;
    Frame request;
    bool progress = connection_transfer(connection);
    if (!connection_peek(connection, &request))
        return progress;
    if (!serve(pending, &request))
        connection_drop(connection, &request);
    else if (connection->fd >= 0) /* It has been exchanged for one that has yet to be told. */
        events_watch(connection->fd, &pending->due);
    return true;
}

static void tell_of_failures(Pending *pending)
{
    if (!pending->watches_failures || pending->told_version == failures_version() ||
        !connection_has_room(&pending->connection))
        return;
    commands_list_failures(&pending->connection);
    pending->told_version = failures_version();
    pending->due = true;
}

/* Returns when to call again at the latest. */
static int64_t advance_connections(void)
{
    int64_t next_ms = NEVER;
    for (Pending **link = &all_pending, *pending; (pending = *link);) {
        pending->due = pending->due && advance(pending);
        tell_of_failures(pending);
        if (!pending->due && pending->connection.fd < 0) {
            *link = pending->next;
            connection_close(&pending->connection);
            free(pending);
        } else {
            next_ms = pending->due ? 0 : next_ms;
            link = &pending->next;
        }
    }
    return next_ms;
}

static void accept_connections(void)
{
    for (int fd; (fd = accept4(WIRE_CONTROL_FD, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
        Pending *pending = must_have(calloc(1, sizeof *pending));
        pending->connection.fd = fd;
        pending->next = all_pending;
        all_pending = pending;
        events_watch(fd, &pending->due);
    }
}

static void reap(int signals)
{
    struct signalfd_siginfo info;
    while (read(signals, &info, sizeof info) > 0)
        if ((int)info.ssi_signo == SUPERVISOR_SIGNAL)
            commands_note_report((pid_t)info.ssi_pid, info.ssi_int);
    int status = 0;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        relay_note_exit(pid, status);
        commands_note_exit(pid, status);
        flush_note_exit(pid, status);
    }
}

/* posix_spawn() leaves libc's own signals ignored, and signal() refuses to touch those. */
static void reset_signals(void)
{
    static const struct sigaction usual; /* All zeros, which is SIG_DFL to the kernel too. */
    for (int number = 1; number < NSIG; number++)
        syscall(SYS_rt_sigaction, number, &usual, NULL, NSIG / 8);
}

int main(void)
{
    static bool has_callers, has_exits;
    sigset_t exits;
    sigemptyset(&exits);
    sigaddset(&exits, SIGCHLD);
    sigaddset(&exits, SUPERVISOR_SIGNAL);
    reset_signals();
    signal(SIGPIPE, SIG_IGN);
    /* Not dumpable: no process of the sandbox can trace this one or take its descriptors. */
    if (getpid() != 1 || prctl(PR_SET_DUMPABLE, 0) < 0 || sigprocmask(SIG_BLOCK, &exits, NULL) < 0)
        return EXIT_FAILURE;
    prctl(PR_SET_NAME, "torpor-init");
    int signals = signalfd(-1, &exits, SFD_CLOEXEC);
    events_open();
    events_watch(signals, &has_exits);
    events_watch(WIRE_CONTROL_FD, &has_callers);
    flush_open();
    for (;;) {
        if (has_callers)
            accept_connections();
        if (has_exits)
            reap(signals);
        has_callers = has_exits = false;
        flush_advance();
        uint64_t version = failures_version();
        int64_t next_ms = advance_connections(), commands_ms = commands_advance(), relay_ms = relay_advance();
        if (version != failures_version())
            next_ms = 0; /* The connections have yet to be told. */
        events_wait(MIN(next_ms, MIN(commands_ms, relay_ms)));
    }
}
