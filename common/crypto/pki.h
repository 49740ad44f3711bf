/* Certificates. An identity at the path P is the PEM files P.crt and P.key. */
#pragma once
#include <openssl/types.h>

#include "common/base/error.h"

/* A node's certificate has the DNS name NAME.node.torpor, and that as its common name. */
#define PKI_NODE_SUFFIX ".node.torpor"
/* The common name, and a DNS name, of every scheduler's certificate. */
#define PKI_SCHEDULER_NAME "scheduler.torpor"

gboolean pki_make_authority(const char *path, const char *name, GError **error);
/* For servers and clients alike. `alt_names` is in OpenSSL's syntax: "DNS:a.example,IP:127.0.0.1". */
gboolean pki_issue(const char *authority, const char *path, const char *name, const char *alt_names,
                   GError **error);

/* The same in memory. Clear an identity after a failure too. */
typedef struct {
    X509 *certificate;
    EVP_PKEY *key;
} Identity;

gboolean identity_load(Identity *identity, const char *path, GError **error);
gboolean identity_issue(Identity *identity, const Identity *issuer, const char *name, const char *alt_names,
                        GError **error);
void identity_clear(Identity *identity);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Identity, identity_clear)

/* The file of trusted roots: `configured` unless that is empty, else OpenSSL's default. */
const char *pki_trust_file(const char *configured);

/* The common name in a PEM certificate. */
char *pki_name_of(const char *certificate, GError **error);
/* The node that a common name stands for, or NULL. */
char *pki_node_name(const char *common_name);
