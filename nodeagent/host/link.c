#include "nodeagent/host/link.h"

#include <event2/event.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/text.h"
#include "common/loop/sync.h"
#include "nodeagent/host/environment.h"

#define SOCKET_FILE "init.sock"
/* init sends no frame larger than one read of its own. */
#define LIMIT_FRAME_BYTES (64 * 1024)

struct Link {
    int fd;
    Lock sending;
    GByteArray *received;
    size_t consumed; /* By the frame that was returned last. */
};

int link_listen(const char *folder, GError **error)
{
    return socket_listen(folder, SOCKET_FILE, SOCK_STREAM, error);
}

Link *link_open(const char *folder, GError **error)
{
    int fd = socket_connect(folder, SOCKET_FILE, SOCK_STREAM);
    if (fd < 0) {
        gboolean absent = errno == ECONNREFUSED || errno == ENOENT;
        error_set_errno(error, "reach the sandbox");
        error_recode(error, absent ? ERR_ABORTED : ERR_EXHAUSTED);
        return NULL;
    }
    Link *link = g_new0(Link, 1);
    link->fd = fd;
    link->received = g_byte_array_new();
    return link;
}

void link_free(Link *link)
{
    close(link->fd);
    g_byte_array_unref(link->received);
    g_free(link);
}

static gboolean fail_as_ended(GError **error)
{
    return fail(error, ERR_UNAVAILABLE, "the sandbox has ended");
}

gboolean link_send(Link *link, WireType type, Binary first, Binary second, GError **error)
{
    WireHeader header = { type, first.len + second.len };
    g_assert(header.size <= WIRE_LIMIT_BYTES);
    g_autoptr(GByteArray) frame = g_byte_array_sized_new(sizeof header + header.size);
    const Binary parts[] = { binary_of(header), first, second };
    for (size_t i = 0; i < G_N_ELEMENTS(parts); i++)
        if (parts[i].len)
            g_byte_array_append(frame, parts[i].data, parts[i].len);

    g_autoptr(Held) held = lock_take(&link->sending);
    for (size_t sent = 0; sent < frame->len;) {
        ssize_t count = send(link->fd, frame->data + sent, frame->len - sent, MSG_NOSIGNAL);
        if (count >= 0) {
            sent += count;
        } else if (errno != EAGAIN) {
            return fail_as_ended(error);
        } else if (!coro_wait_fd(link->fd, EV_WRITE, FOREVER)) {
            shutdown(link->fd, SHUT_WR); /* Nothing may follow half a frame. */
            return coro_check(error);
        }
    }
    return TRUE;
}

gboolean link_run(Link *link, WireType type, const Stored__Assignment *assignment, char *const *command,
                  size_t count, uint64_t timeout_ms, GError **error)
{
    g_auto(GStrv) variables = environment_of(assignment, type == WIRE_RUN_RUNNER);
    WireRun run = { timeout_ms, count, g_strv_length(variables) };
    g_autoptr(GByteArray) strings = g_byte_array_new();
    for (size_t i = 0; i < count + run.variable_count; i++) {
        const char *string = i < count ? command[i] : variables[i - count];
        g_byte_array_append(strings, (const uint8_t *)string, strlen(string) + 1);
    }
    return link_send(link, type, binary_of(run), (Binary){ strings->len, strings->data }, error);
}

static gboolean receive_at_least(Link *link, size_t size, int64_t deadline, GError **error)
{
    static uint8_t chunk[LIMIT_FRAME_BYTES + sizeof(WireHeader)];
    while (link->received->len < size) {
        ssize_t count = recv(link->fd, chunk, sizeof chunk, 0);
        if (count > 0)
            g_byte_array_append(link->received, chunk, count);
        else if (count == 0 || errno != EAGAIN)
            return fail_as_ended(error);
        else if (!coro_wait_fd(link->fd, EV_READ, deadline))
            return coro_check(error) && fail(error, ERR_TIMEOUT, "the sandbox is silent");
    }
    return TRUE;
}

gboolean link_receive(Link *link, int64_t deadline, LinkFrame *frame, GError **error)
{
    WireHeader header;
    g_byte_array_remove_range(link->received, 0, link->consumed);
    link->consumed = 0;
    if (!coro_check(error) || !receive_at_least(link, sizeof header, deadline, error))
        return FALSE;
    memcpy(&header, link->received->data, sizeof header);
    if (header.size > LIMIT_FRAME_BYTES)
        return fail(error, ERR_UNAVAILABLE, "the sandbox's init has sent a frame of %u bytes", header.size);
    if (!receive_at_least(link, sizeof header + header.size, deadline, error))
        return FALSE;
    link->consumed = sizeof header + header.size;
    *frame = (LinkFrame){ header.type, { header.size, link->received->data + sizeof header } };
    if (header.type != WIRE_REFUSED)
        return TRUE;
    g_autofree char *reason = text_printable(frame->body.data, MIN(frame->body.len, 200));
    return fail(error, ERR_EXHAUSTED, "cannot start the process: %s", reason);
}

gboolean link_unpack(const LinkFrame *frame, WireType type, void *value, size_t size, GError **error)
{
    if (frame->type != type || frame->body.len < size)
        return fail(error, ERR_UNAVAILABLE, "the sandbox's init has sent frame %u out of turn", frame->type);
    memcpy(value, frame->body.data, size);
    return TRUE;
}

gboolean link_await_exit(Link *link, int64_t deadline, GByteArray *output, size_t limit_bytes, WireExit *exit,
                         GError **error)
{
    for (LinkFrame frame; link_receive(link, deadline, &frame, error); coro_park(0)) {
        if (frame.type == WIRE_EXIT)
            return link_unpack(&frame, WIRE_EXIT, exit, sizeof *exit, error);
        if (deadline_passed(deadline))
            return fail(error, ERR_TIMEOUT, "the sandbox has not finished in time");
        if (frame.type == WIRE_STDOUT || frame.type == WIRE_STDERR)
            g_byte_array_append(output, frame.body.data, frame.body.len);
        if (output->len > limit_bytes)
            g_byte_array_remove_range(output, 0, output->len - limit_bytes);
    }
    return FALSE;
}

char *link_describe_exit(WireExit exit, Arena *arena)
{
    if (exit.kill_reason == WIRE_KILLED_AT_TIMEOUT)
        return "it did not end in time";
    if (exit.kill_reason == WIRE_KILLED_FOR_HANGING_UP)
        return "it closed its socket";
    if (exit.kill_reason == WIRE_KILLED_FOR_NOT_READING)
        return "it left more than " G_STRINGIFY(WIRE_UNREAD_MIB) " MiB of its socket unread";
    if (WIFSIGNALED(exit.wait_status))
        return arena_printf(arena, "it was killed by signal %d", WTERMSIG(exit.wait_status));
    return arena_printf(arena, "it exited with status %d", WEXITSTATUS(exit.wait_status));
}

void link_kill(const char *folder, WireKill order)
{
    g_autoptr(Link) link = link_open(folder, NULL);
    if (link) /* A new connection has room for this much. */
        link_send(link, WIRE_KILL, binary_of(order), NO_BINARY, NULL);
}
