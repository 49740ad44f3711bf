#include "nodeagent/sandbox/link.h"

#include <event2/event.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/text.h"
#include "common/file_parts/file_parts.h"
#include "common/loop/socket.h"
#include "common/loop/sync.h"

#define SOCKET_FILE "init.sock"
#define LIMIT_REFUSAL_BYTES 1024

struct Link {
    int fd;
    Lock sending;
    GByteArray *received;
    size_t consumed; /* By the frames that have been returned. */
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

void link_pack(GByteArray *frames, WireType type, Binary first, Binary second)
{
    WireHeader header = { type, first.len + second.len };
    g_assert(header.size <= WIRE_LIMIT_BYTES);
    const Binary parts[] = { binary_of(header), first, second };
    for (size_t i = 0; i < G_N_ELEMENTS(parts); i++)
        if (parts[i].len)
            g_byte_array_append(frames, parts[i].data, parts[i].len);
}

gboolean link_send_packed(Link *link, const GByteArray *frames, GError **error)
{
    g_autoptr(Held) held = lock_take(&link->sending);
    g_autoptr(GError) ignored = NULL;
    if (socket_write(link->fd, (Binary){ frames->len, frames->data }, &ignored))
        return TRUE;
    shutdown(link->fd, SHUT_WR); /* Nothing may follow half a frame. */
    return coro_check(error) && fail_as_ended(error);
}

gboolean link_send(Link *link, WireType type, Binary first, Binary second, GError **error)
{
    g_autoptr(GByteArray) frame = g_byte_array_sized_new(sizeof(WireHeader) + first.len + second.len);
    link_pack(frame, type, first, second);
    return link_send_packed(link, frame, error);
}

static gboolean receive_at_least(Link *link, size_t size, int64_t deadline, GError **error)
{
    static uint8_t chunk[WIRE_ANSWER_BYTES];
    while (link->received->len - link->consumed < size) {
        g_byte_array_remove_range(link->received, 0, link->consumed);
        link->consumed = 0;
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
    int32_t cause = 0;
    if (!coro_check(error) || !receive_at_least(link, sizeof header, deadline, error))
        return FALSE;
    memcpy(&header, link->received->data + link->consumed, sizeof header);
    if (header.size > WIRE_ANSWER_BYTES)
        return fail(error, ERR_UNAVAILABLE, "the sandbox's init has sent a frame of %u bytes", header.size);
    if (!receive_at_least(link, sizeof header + header.size, deadline, error))
        return FALSE;
    *frame =
        (LinkFrame){ header.type, { header.size, link->received->data + link->consumed + sizeof header } };
    link->consumed += sizeof header + header.size;
    if (header.type != WIRE_REFUSED || !link_unpack(frame, WIRE_REFUSED, &cause, sizeof cause, error))
        return header.type != WIRE_REFUSED;
    g_autofree char *reason = text_printable(frame->body.data + sizeof cause,
                                             MIN(frame->body.len - sizeof cause, LIMIT_REFUSAL_BYTES));
    return fail(error, error_code_of_errno(cause), "%s", reason);
}

gboolean link_unpack(const LinkFrame *frame, WireType type, void *value, size_t size, GError **error)
{
    if (frame->type != type || frame->body.len < size)
        return fail(error, ERR_UNAVAILABLE, "the sandbox's init has sent frame %u out of order", frame->type);
    if (size)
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

Link *link_ask(const char *folder, WireType type, Binary request, GError **error)
{
    g_autoptr(Link) link = link_open(folder, error);
    return link && link_send(link, type, request, NO_BINARY, error) ? g_steal_pointer(&link) : NULL;
}

void link_kill_runner(const char *folder, uint32_t delay_ms)
{
    g_autoptr(GError) ignored = NULL;
    g_autoptr(Link) link = link_ask(folder, WIRE_KILL_RUNNER, binary_of(delay_ms), &ignored);
}
