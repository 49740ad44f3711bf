/* Certificates. An identity at the path P is the PEM files P.crt and P.key. */
#pragma once
#include <openssl/types.h>
#include <stdint.h>

#include "common/base/error.h"

/* A node's certificate has the DNS name NAME.node.torpor, and that as its common name. */
#define PKI_NODE_SUFFIX ".node.torpor"
/* A common name has at most 64 characters. */
#define PKI_LONGEST_NODE_NAME 52
#define PKI_JOIN_TOKEN_PREFIX "torpor-join-"
/* The common name, and a DNS name, of every scheduler's certificate. */
#define PKI_SCHEDULER_NAME "scheduler.torpor"

gboolean pki_make_authority(const char *path, const char *name, GError **error);
/* Issues a certificate that both servers and clients can use. `alt_names` has OpenSSL's syntax:
 * "DNS:a.example,IP:127.0.0.1". */
gboolean pki_issue(const char *authority, const char *path, const char *name, const char *alt_names,
                   GError **error);

/* A key and its certificate in memory. It must be cleared even after a failure. */
typedef struct {
    X509 *certificate;
    EVP_PKEY *key;
} Identity;

gboolean identity_load(Identity *identity, const char *path, GError **error);
gboolean identity_issue(Identity *identity, const Identity *issuer, const char *name, const char *alt_names,
                        GError **error);
void identity_clear(Identity *identity);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Identity, identity_clear)

/* Returns the path of the trusted roots: `configured`, or OpenSSL's default if that is empty. */
const char *pki_trust_file(const char *configured);

/* From here on, keys and certificates are PEM text. */

typedef struct {
    char *name, *public_key;
    int64_t issue_time_us, expire_time_us;
} Certificate;

/* Parses the first certificate in the text. */
gboolean certificate_parse(Certificate *certificate, const char *pem, GError **error);
void certificate_clear(Certificate *certificate);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Certificate, certificate_clear)

/* Fails unless the key is the certificate's. */
gboolean identity_parse(Identity *identity, const char *certificate, const char *key, GError **error);
char *identity_format_certificate(const Identity *identity);
/* Fails unless the certificate is in date, and one of `authorities` has signed it. */
gboolean pki_verify(const char *certificate, const char *authorities, GError **error);

/* Writes a new private key, unless the file exists. Returns the public key. */
char *pki_obtain_key(const char *path, GError **error);
/* Issues a certificate for someone else's P-256 public key, with `name` as its only name. */
char *pki_certify(const Identity *issuer, const char *name, const char *public_key, int64_t lifetime_ms,
                  GError **error);
/* Issues a new certificate with the name and the key of an old one. */
char *pki_renew(const Identity *issuer, const char *certificate, int64_t lifetime_ms, GError **error);

/* Returns the name of the node that has this common name, or NULL. */
char *pki_node_name(const char *common_name);
