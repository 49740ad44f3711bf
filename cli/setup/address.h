/* The addresses of a cluster's hosts. A host is an IP address or a DNS name. */
#pragma once
#include "common/base/message.h"

#define PORT_API 7420
#define PORT_UPLINK 7421
#define PORT_SCHEDULER_METRICS 7422
#define PORT_NODE 7430
#define PORT_NODE_METRICS 7431
/* Not etcd's usual ones, which Debian's own etcd.service takes. */
#define PORT_ETCD 7479
#define PORT_ETCD_PEERS 7480

gboolean host_check(const char *host, GError **error);
/* HOST:PORT. */
char *host_endpoint(Arena *arena, const char *host, int port);
/* Where the host itself listens for that: a name may stand for an address that is not its own. */
char *host_listen(Arena *arena, const char *host, int port);
/* Metrics have no token, so they are served on loopback. */
char *host_metrics_listen(Arena *arena, const char *host, int port);
/* In OpenSSL's syntax. */
char *host_alt_name(Arena *arena, const char *host);
