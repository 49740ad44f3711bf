/* A TCP connection, with or without TLS, for coroutines. One coroutine may read while another writes.
 * Every wait ends when its coroutine is cancelled. */
#pragma once
#include <openssl/types.h>

#include "common/base/message.h"
#include "common/policy/rule.h"

typedef struct TcpStream TcpStream;

/* Takes ownership of the socket. */
TcpStream *tcp_stream_new(int socket);
TcpStream *tcp_stream_dial(Address address, uint16_t port, GError **error);
/* Unless stream_finish() was called, the peer sees a reset, so it cannot mistake a truncated stream for a
 * complete one. */
void tcp_stream_free(TcpStream *stream);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TcpStream, tcp_stream_free)

/* Does the TLS handshake. Takes ownership of `tls`, which must be set to connect or to accept. */
gboolean tcp_stream_start_tls(TcpStream *stream, SSL *tls, GError **error);

/* Returns the number of bytes read, zero at the end of the stream, or -1 after a failure or a timeout. */
ssize_t tcp_stream_read(TcpStream *stream, void *data, size_t size, int64_t deadline);
/* Waits until more than `known` bytes have arrived, and copies them without consuming them. Only for a
 * stream without TLS. */
ssize_t tcp_stream_peek(TcpStream *stream, void *data, size_t size, size_t known, int64_t deadline);
gboolean tcp_stream_write(TcpStream *stream, const void *data, size_t size);
/* Tells the peer that no more will be written. */
void tcp_stream_finish(TcpStream *stream);

/* Returns whether the stream has something to read, or has ended. Never yields. */
gboolean tcp_stream_is_readable(TcpStream *stream);
/* Ties a server's stream to its client: once `client` has hung up, reads give up after 30 seconds of
 * silence. */
void tcp_stream_set_client(TcpStream *stream, const TcpStream *client);
