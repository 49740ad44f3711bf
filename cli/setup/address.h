/* The addresses of a cluster's hosts. A host is an IP address or a DNS name. */
#pragma once
#include "common/base/message.h"

#define PORT_API 7420
#define PORT_UPLINK 7421
#define PORT_SCHEDULER_METRICS 7422
#define PORT_NODE 7430
#define PORT_NODE_METRICS 7431
/* These are not etcd's usual ports, which Debian's own etcd.service takes. */
#define PORT_ETCD 7479
#define PORT_ETCD_PEERS 7480

gboolean host_check(const char *host, GError **error);
/* Returns HOST:PORT. */
char *host_endpoint(Arena *arena, const char *host, int port);
/* Returns the address that the host listens on. For a DNS name that is 0.0.0.0, because the name may
 * resolve to an address that the host does not have. */
char *host_listen(Arena *arena, const char *host, int port);
/* Metrics need no token, so they are served only on loopback. */
char *host_metrics_listen(Arena *arena, const char *host, int port);
/* Returns the host as a subjectAltName, in OpenSSL's syntax. */
char *host_alt_name(Arena *arena, const char *host);
