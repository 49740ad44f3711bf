#include "bridge/net/tls.h"

#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "common/crypto/pki.h"

#define KEPT_CERTIFICATES 1024

static const unsigned char only_http1[] = "\x08http/1.1", any_http1[] = "\x08http/1.1\x08http/1.0";

struct Tls {
    SSL_CTX *server, *client;
    Identity authority;
    GHashTable *identities; /* The certificates issued so far, by host name. */
};

static void identity_free(void *identity)
{
    identity_clear(identity);
    g_free(identity);
}

static int choose_protocol(SSL *tls, const unsigned char **chosen, unsigned char *size,
                           const unsigned char *offered, unsigned offered_size, void *unused)
{
    return SSL_select_next_proto((unsigned char **)chosen, size, any_http1, sizeof any_http1 - 1, offered,
                                 offered_size) == OPENSSL_NPN_NEGOTIATED
               ? SSL_TLSEXT_ERR_OK
               : SSL_TLSEXT_ERR_ALERT_FATAL;
}

/* Many peers close without TLS's close_notify. That is tolerated, because HTTP's own framing shows whether
 * a message is complete. */
static SSL_CTX *new_context(const SSL_METHOD *method)
{
    SSL_CTX *context = SSL_CTX_new(method);
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_read_ahead(context, 1);
    return context;
}

Tls *tls_new(const char *authority, const char *ca_file, GError **error)
{
    static Tls tls;
    tls = (Tls){ .server = new_context(TLS_server_method()),
                 .client = new_context(TLS_client_method()),
                 .identities = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, identity_free) };
    SSL_CTX_set_alpn_select_cb(tls.server, choose_protocol, NULL);
    SSL_CTX_set_alpn_protos(tls.client, only_http1, sizeof only_http1 - 1);
    SSL_CTX_set_verify(tls.client, SSL_VERIFY_PEER, NULL);
    if (!(*ca_file ? SSL_CTX_load_verify_file(tls.client, ca_file)
                   : SSL_CTX_set_default_verify_paths(tls.client))) {
        error_set(error, ERR_INVALID, "%s has no certificate in PEM", pki_trust_file(ca_file));
        return NULL;
    }
    return identity_load(&tls.authority, authority, error) ? &tls : NULL;
}

static gboolean is_address(const char *host)
{
    Address address;
    return address_parse(host, &address);
}

static const Identity *identity_of(Tls *tls, const char *host, GError **error)
{
    if (!g_hash_table_contains(tls->identities, host)) {
        g_auto(Identity) identity = { 0 };
        g_autofree char *names = g_strconcat(is_address(host) ? "IP:" : "DNS:", host, NULL);
        if (!identity_issue(&identity, &tls->authority, "Torpor bridge", names, error))
            return NULL;
        if (g_hash_table_size(tls->identities) == KEPT_CERTIFICATES)
            g_hash_table_remove_all(tls->identities);
        g_hash_table_insert(tls->identities, g_strdup(host), g_memdup2(&identity, sizeof identity));
        identity = (Identity){ 0 };
    }
    return g_hash_table_lookup(tls->identities, host);
}

gboolean tls_accept(Tls *tls, TcpStream *stream, const char *host, GError **error)
{
    const Identity *identity = identity_of(tls, host, error);
    if (!identity)
        return FALSE;
    SSL *connection = SSL_new(tls->server);
    SSL_use_cert_and_key(connection, identity->certificate, identity->key, NULL, 1);
    SSL_set_accept_state(connection);
    return tcp_stream_start_tls(stream, connection, error);
}

gboolean tls_connect(const Tls *tls, TcpStream *stream, const char *host, GError **error)
{
    SSL *connection = SSL_new(tls->client);
    SSL_set_hostflags(connection, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (!SSL_set1_host(connection, host) ||
        (!is_address(host) && !SSL_set_tlsext_host_name(connection, host)))
        g_error("OpenSSL has failed");
    SSL_set_connect_state(connection);
    return tcp_stream_start_tls(stream, connection, error) || fail_in(error, "verify %s: ", host);
}
