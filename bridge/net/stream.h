/* A TCP connection, with or without TLS, for coroutines. One may read while another writes. All waits end
 * when the coroutine is cancelled. */
#pragma once
#include <openssl/types.h>

#include "common/base/message.h"
#include "common/policy/rule.h"

typedef struct Stream Stream;

/* Takes the socket. */
Stream *stream_new(int socket);
Stream *stream_dial(Address address, uint16_t port, GError **error);
/* Unless it has been finished, the peer sees a reset, and so cannot take a part for the whole. */
void stream_free(Stream *stream);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Stream, stream_free)

/* Takes `tls`, which has its role set, and shakes hands. */
gboolean stream_secure(Stream *stream, SSL *tls, GError **error);

/* The number of bytes, zero at the end, or -1. */
ssize_t stream_read(Stream *stream, void *data, size_t size, int64_t deadline);
/* Before TLS only. Waits until more than `known` bytes have come, and leaves them to be read. */
ssize_t stream_peek(Stream *stream, void *data, size_t size, size_t known, int64_t deadline);
gboolean stream_write(Stream *stream, const void *data, size_t size);
/* Tells the peer that no more will be written. */
void stream_finish(Stream *stream);

/* Whether it has something to read, or has ended. Never yields. */
gboolean stream_has_stirred(Stream *stream);
/* Reads give up after half a minute of silence, if `client` has hung up. */
void stream_serve(Stream *stream, const Stream *client);
