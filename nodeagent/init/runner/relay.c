#include "nodeagent/init/runner/relay.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "nodeagent/init/core/events.h"
#include "nodeagent/init/runner/output.h"

/* More than a line, so that the agent sees one that is too long. */
#define HELD_BYTES ((size_t)3 << 20)
#define REPLAY_AHEAD_BYTES ((size_t)256 << 10)
/* A process that crashes closes its socket a moment before it exits, and its own status says more. */
#define HANG_UP_GRACE_MS 1000
/* An exit is reported once the rest of its group has let go of ports and locks. A zombie never goes. */
#define GROUP_GRACE_MS 1000

static struct {
    bool started, due, exit_sent;
    Child child;
    int pidfd; /* Unused here. By it the agent tells the process from orphans, even while init is frozen. */
    Connection connection;
    pid_t dying_group;
    int64_t group_deadline_ms;
    int listener, socket;
    Buffer unread, held;
    size_t forwarded; /* How much of `held` has been sent on this connection. */
    WireState state;
} relay = { .pidfd = -1, .connection.fd = -1, .listener = -1, .socket = -1 };

Child *relay_child(void)
{
    return &relay.child;
}

static void reset(void)
{
    child_kill_in(&relay.child, 0, WIRE_KILLED_ON_REQUEST);
    child_check(&relay.child);
    events_close(&relay.pidfd);
    connection_close(&relay.connection);
    events_close(&relay.listener);
    events_close(&relay.socket);
    buffer_clear(&relay.unread);
    buffer_clear(&relay.held);
    relay.dying_group = 0;
    relay.child = (Child){ 0 };
    relay.state.size = 0;
    relay.started = false;
}

static bool listen_for_process(void)
{
    struct sockaddr_un address = { AF_UNIX, WIRE_RUNNER_SOCKET };
    char folder[] = WIRE_RUNNER_SOCKET;
    *strrchr(folder, '/') = '\0';
    mkdir(folder, 0755);
    unlink(WIRE_RUNNER_SOCKET);
    relay.listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return relay.listener >= 0 && bind(relay.listener, (struct sockaddr *)&address, sizeof address) == 0 &&
           listen(relay.listener, 1) == 0;
}

static void take_over(Connection *connection, const Frame *request)
{
    connection_move(&relay.connection, connection, request, &relay.due);
    relay.forwarded = 0;
    relay.exit_sent = false;
    connection_send(&relay.connection, WIRE_ATTACHED, &relay.state, sizeof relay.state, NULL, 0);
}

bool relay_start(Connection *connection, const Frame *run)
{
    Program program = program_read(run);
    reset();
    int output =
        listen_for_process() ? output_begin(program_variable(&program, WIRE_CODE_VARIABLE), &relay.due) : -1;
    if (output < 0)
        return false;
    int stdio[] = { open("/dev/null", O_RDONLY | O_CLOEXEC), output, fcntl(output, F_DUPFD_CLOEXEC, 0) };
    if (!child_start(&relay.child, &program, stdio))
        return false;
    relay.pidfd = pidfd_open(relay.child.pid, 0);
    events_watch(relay.listener, &relay.due);
    relay.started = true;
    take_over(connection, run);
    return true;
}

static void apply_update(const Frame *frame)
{
    WireUpdate update;
    memcpy(&update, frame->body, sizeof update);
    size_t released = MIN(update.release_bytes, relay.forwarded);
    buffer_drop(&relay.held, released);
    relay.forwarded -= released;
    relay.state = update.state;
    if (relay.unread.size > (size_t)WIRE_UNREAD_MIB << 20)
        child_kill_in(&relay.child, 0, WIRE_KILLED_FOR_NOT_READING);
    else
        buffer_append(&relay.unread, frame->body + sizeof update, frame->size - sizeof update);
}

static bool take_frame(void)
{
    Frame frame;
    if (!connection_peek(&relay.connection, &frame) ||
        (frame.type == WIRE_REPLAY && relay.unread.size > REPLAY_AHEAD_BYTES))
        return false;
    if (frame.type == WIRE_UPDATE)
        apply_update(&frame);
    else
        buffer_append(&relay.unread, frame.body, frame.size);
    connection_drop(&relay.connection, &frame);
    return true;
}

bool relay_attach(Connection *connection, const Frame *request)
{
    if (!relay.started) {
        connection_refuse(connection, EAGAIN, "no runner process has been started");
        return false;
    }
    /* The last agent may have acted on what it sent, so all of that counts. */
    while (take_frame() || connection_transfer(&relay.connection))
        ;
    take_over(connection, request);
    return true;
}

static bool accept_process(void)
{
    if (relay.listener < 0 || (relay.socket = accept4(relay.listener, NULL, NULL, SOCK_CLOEXEC)) < 0)
        return false;
    events_watch(relay.socket, &relay.due);
    events_close(&relay.listener);
    return true;
}

static bool advance_socket(void)
{
    if (relay.listener >= 0)
        return accept_process();
    bool progress = buffer_flush(&relay.unread, relay.socket);
    progress |= buffer_fill(&relay.held, &relay.socket, HELD_BYTES - relay.held.size);
    if (relay.socket < 0)
        child_kill_in(&relay.child, HANG_UP_GRACE_MS, WIRE_KILLED_FOR_HANGING_UP);
    return progress;
}

static bool forward(void)
{
    size_t size = MIN(relay.held.size - relay.forwarded, CHUNK_BYTES);
    if (relay.connection.fd < 0 || relay.exit_sent || !connection_has_room(&relay.connection))
        return false;
    if (size) {
        connection_send(&relay.connection, WIRE_LINES, buffer_front(&relay.held) + relay.forwarded, size,
                        NULL, 0);
        relay.forwarded += size;
    } else if (!relay.child.pid && !relay.dying_group && relay.socket < 0) {
        output_send_exit(&relay.connection, &relay.child.exit);
        relay.exit_sent = true;
    }
    return size || relay.exit_sent;
}

int64_t relay_advance(void)
{
    if (relay.dying_group && (kill(-relay.dying_group, 0) < 0 || now_ms() >= relay.group_deadline_ms)) {
        relay.dying_group = 0;
        relay.due = true;
    }
    if (relay.due) {
        relay.due = take_frame();
        relay.due |= advance_socket();
        relay.due |= output_advance();
        relay.due |= forward();
        relay.due |= connection_transfer(&relay.connection);
    }
    int64_t next_ms = child_check(&relay.child);
    return relay.due ? 0 : relay.dying_group ? relay.group_deadline_ms : next_ms;
}

void relay_note_exit(pid_t pid, int wait_status)
{
    if (!child_note_exit(&relay.child, pid, wait_status))
        return;
    kill(-pid, SIGKILL);
    events_close(&relay.pidfd);
    relay.dying_group = pid;
    relay.group_deadline_ms = now_ms() + GROUP_GRACE_MS;
    accept_process();
    events_close(&relay.listener);
    /* What it wrote is still read; whoever inherited the socket can add nothing. */
    if (relay.socket >= 0)
        shutdown(relay.socket, SHUT_RDWR);
    relay.due = true;
}
