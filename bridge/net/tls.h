/* TLS towards the sandbox and towards the server, for connections into which the bridge injects a
 * credential. */
#pragma once
#include "bridge/net/tcp_stream.h"

typedef struct Tls Tls;

/* `authority` is the path of the CA that sandboxes trust. An empty `ca_file` means OpenSSL's default
 * roots. The result lives as long as the process. */
Tls *tls_new(const char *authority, const char *ca_file, GError **error);

/* Accepts a sandbox's handshake with a certificate for `host`. Yields. */
gboolean tls_accept(Tls *tls, TcpStream *stream, const char *host, GError **error);
/* Does the handshake with a server, and fails unless its certificate is valid for `host`. Yields. */
gboolean tls_connect(const Tls *tls, TcpStream *stream, const char *host, GError **error);
