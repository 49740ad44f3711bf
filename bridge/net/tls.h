/* TLS on both sides of a connection that gets a credential. */
#pragma once
#include "bridge/net/stream.h"

typedef struct Tls Tls;

/* `authority` is the identity that sandboxes trust. `ca_file` may be empty, for OpenSSL's default roots. The
 * result lives as long as the process. */
Tls *tls_new(const char *authority, const char *ca_file, GError **error);

/* Both yield. */
/* Answers a sandbox as `host`. */
gboolean tls_accept(Tls *tls, Stream *stream, const char *host, GError **error);
/* Fails unless the server proves to be `host`. */
gboolean tls_connect(const Tls *tls, Stream *stream, const char *host, GError **error);
