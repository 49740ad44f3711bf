#include "bridge/net/tcp_stream.h"

#include <event2/event.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>

#include "common/base/file.h"
#include "common/loop/sync.h"

#define CONNECT_TIMEOUT_MS 10000
#define HANDSHAKE_TIMEOUT_MS 10000
#define ABANDONED_MS 30000
#define KEEPALIVE_S 60
/* A stream that always has data ready yields to other coroutines after this many reads. */
#define READS_IN_A_ROW 16
#define LIMIT_HANDSHAKE_MESSAGES 1000

struct TcpStream {
    int socket;
    SSL *tls;
    struct event *event; /* Edge-triggered, so it is registered once. */
    Cond readable, writable;
    /* The peer has closed, or the socket has failed. No further event will report that. */
    gboolean ending;
    /* The socket had nothing to read when it was last checked, and no event has come since. */
    gboolean is_drained;
    gboolean finished;
    unsigned reads, handshake_messages;
    const TcpStream *client;
};

static void on_edge(evutil_socket_t socket, short events, void *arg)
{
    TcpStream *stream = arg;
    stream->ending |= (events & EV_CLOSED) != 0;
    if (events & (EV_READ | EV_CLOSED)) {
        stream->is_drained = FALSE;
        cond_broadcast(&stream->readable);
    }
    if (events & EV_WRITE)
        cond_broadcast(&stream->writable);
}

static void set_option(int socket, int level, int name, int value)
{
    setsockopt(socket, level, name, &value, sizeof value);
}

/* Chooses whether closing the socket resets the connection. This also applies when the process is killed. */
static void reset_on_close(int socket, gboolean wanted)
{
    setsockopt(socket, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = wanted, .l_linger = 0 },
               sizeof(struct linger));
}

TcpStream *tcp_stream_new(int socket)
{
    TcpStream *stream = g_new0(TcpStream, 1);
    stream->socket = socket;
    set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
    reset_on_close(socket, TRUE);
    stream->event =
        event_new(loop_base(), socket, EV_READ | EV_WRITE | EV_CLOSED | EV_ET | EV_PERSIST, on_edge, stream);
    event_add(stream->event, NULL);
    return stream;
}

void tcp_stream_free(TcpStream *stream)
{
    event_free(stream->event);
    SSL_free(stream->tls);
    fd_clear(&stream->socket);
    g_free(stream);
}

static gboolean is_ready(const TcpStream *stream, short events)
{
    return poll(&(struct pollfd){ .fd = stream->socket, .events = events }, 1, 0) > 0;
}

TcpStream *tcp_stream_dial(Address address, uint16_t port, GError **error)
{
    auto_fd fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct sockaddr_in peer = { .sin_family = AF_INET,
                                .sin_port = htons(port),
                                .sin_addr = { htonl(address) } };
    int cause = fd >= 0 && connect(fd, (struct sockaddr *)&peer, sizeof peer) == 0 ? 0 : errno;
    if (cause == EINPROGRESS) {
        cause = ETIMEDOUT;
        if (coro_wait_fd(fd, EV_WRITE, deadline_in(CONNECT_TIMEOUT_MS)))
            getsockopt(fd, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){ sizeof cause });
    }
    if (cause) {
        error_set(error, ERR_UNAVAILABLE, "connect to %s:%u: %s", address_text(address).text, port,
                  g_strerror(cause));
        return NULL;
    }
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_S);
    return tcp_stream_new(g_steal_fd(&fd));
}

static gboolean await_input(TcpStream *stream, int64_t deadline)
{
    stream->reads = 0;
    while (
        !cond_wait(&stream->readable, stream->client ? MIN(deadline, deadline_in(ABANDONED_MS)) : deadline))
        if (coro_cancelled() || deadline_passed(deadline) ||
            (stream->client && is_ready(stream->client, POLLRDHUP)))
            return FALSE;
    return TRUE;
}

/* Waits until an OpenSSL call that returned `result` can be retried. Returns FALSE if the call has failed
 * for good. */
static gboolean await_tls(TcpStream *stream, int result, int64_t deadline)
{
    int lack = SSL_get_error(stream->tls, result);
    if (lack != SSL_ERROR_WANT_READ)
        return lack == SSL_ERROR_WANT_WRITE && cond_wait(&stream->writable, deadline);
    return await_input(stream, deadline);
}

/* OpenSSL does not return between key updates, so a flood of them would block the event loop. A peer that
 * sends too many is disconnected. */
static void on_tls_message(int is_sent, int version, int type, const void *data, size_t size, SSL *tls,
                           void *arg)
{
    TcpStream *stream = arg;
    if (!is_sent && type == SSL3_RT_HANDSHAKE && ++stream->handshake_messages == LIMIT_HANDSHAKE_MESSAGES)
        shutdown(stream->socket, SHUT_RDWR);
}

gboolean tcp_stream_start_tls(TcpStream *stream, SSL *tls, GError **error)
{
    stream->tls = tls;
    SSL_set_fd(tls, stream->socket);
    SSL_set_msg_callback(tls, on_tls_message);
    SSL_set_msg_callback_arg(tls, stream);
    int64_t deadline = deadline_in(HANDSHAKE_TIMEOUT_MS);
    int result = 0;
    do
        ERR_clear_error();
    while ((result = SSL_do_handshake(tls)) != 1 && await_tls(stream, result, deadline));
    if (result == 1)
        return TRUE;
    long verification = SSL_get_verify_result(tls);
    const char *reason = verification != X509_V_OK ? X509_verify_cert_error_string(verification)
                                                   : ERR_reason_error_string(ERR_get_error());
    return fail(error, ERR_UNAVAILABLE, "%s", reason ? reason : "the TLS handshake was interrupted");
}

static ssize_t read_plain(TcpStream *stream, void *data, size_t size, int64_t deadline)
{
    for (;;) {
        ssize_t count = recv(stream->socket, data, size, 0);
        if (count >= 0 || errno != EAGAIN)
            return count;
        if (!await_input(stream, deadline))
            return -1;
    }
}

/* Reads all the records that have arrived, so that the caller can pass them on in one write. */
static ssize_t read_tls(TcpStream *stream, char *data, size_t size, int64_t deadline)
{
    for (size_t total = 0;;) {
        ERR_clear_error();
        int count = SSL_read(stream->tls, data + total, (int)(size - total));
        total += MAX(count, 0);
        if (count > 0 && total < size && SSL_has_pending(stream->tls))
            continue;
        if (total || SSL_get_error(stream->tls, count) == SSL_ERROR_ZERO_RETURN)
            return (ssize_t)total;
        if (!await_tls(stream, count, deadline))
            return -1;
    }
}

ssize_t tcp_stream_read(TcpStream *stream, void *data, size_t size, int64_t deadline)
{
    if (++stream->reads > READS_IN_A_ROW) {
        stream->reads = 0;
        coro_park(deadline_in(0));
    }
    if (coro_cancelled() || (stream->is_drained && !await_input(stream, deadline)))
        return -1;
    stream->is_drained = FALSE;
    return stream->tls ? read_tls(stream, data, size, deadline) : read_plain(stream, data, size, deadline);
}

ssize_t tcp_stream_peek(TcpStream *stream, void *data, size_t size, size_t known, int64_t deadline)
{
    for (;;) {
        ssize_t count = recv(stream->socket, data, size, MSG_PEEK);
        if (count > (ssize_t)known || (count < 0 && errno != EAGAIN))
            return count;
        if (!count || stream->ending)
            return 0;
        if (!await_input(stream, deadline))
            return -1;
    }
}

gboolean tcp_stream_write(TcpStream *stream, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        if (coro_cancelled())
            return FALSE;
        const char *rest = (const char *)data + done;
        if (stream->tls)
            ERR_clear_error();
        ssize_t count = stream->tls ? SSL_write(stream->tls, rest, (int)(size - done))
                                    : send(stream->socket, rest, size - done, MSG_NOSIGNAL);
        if (count > 0)
            done += count;
        else if (stream->tls ? !await_tls(stream, (int)count, FOREVER)
                             : errno != EAGAIN || !cond_wait(&stream->writable, FOREVER))
            return FALSE;
    }
    return TRUE;
}

void tcp_stream_finish(TcpStream *stream)
{
    if (stream->finished)
        return;
    stream->finished = TRUE;
    for (int result = 0; stream->tls && (result = SSL_shutdown(stream->tls)) < 0 &&
                         SSL_get_error(stream->tls, result) == SSL_ERROR_WANT_WRITE &&
                         await_tls(stream, result, FOREVER);)
        ;
    reset_on_close(stream->socket, FALSE);
    shutdown(stream->socket, SHUT_WR);
}

gboolean tcp_stream_is_readable(TcpStream *stream)
{
    stream->is_drained = !(stream->tls && SSL_has_pending(stream->tls)) && !is_ready(stream, POLLIN);
    return !stream->is_drained;
}

void tcp_stream_set_client(TcpStream *stream, const TcpStream *client)
{
    stream->client = client;
}
