/* Certificates. An identity at the path P is the PEM files P.crt and P.key. */
#pragma once
#include "common/base/error.h"

/* A node's certificate has the DNS name NAME.node.torpor, and that as its common name. */
#define PKI_NODE_SUFFIX ".node.torpor"
/* The common name, and a DNS name, of every scheduler's certificate. */
#define PKI_SCHEDULER_NAME "scheduler.torpor"

gboolean pki_make_authority(const char *path, const char *name, GError **error);
/* For servers and clients alike. `alt_names` is in OpenSSL's syntax: "DNS:a.example,IP:127.0.0.1". */
gboolean pki_issue(const char *authority, const char *path, const char *name, const char *alt_names,
                   GError **error);

/* The common name in a PEM certificate. */
char *pki_name_of(const char *certificate, GError **error);
/* The node that a common name stands for, or NULL. */
char *pki_node_name(const char *common_name);
