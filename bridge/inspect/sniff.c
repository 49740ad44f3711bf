#include "bridge/inspect/sniff.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#define TLS_HANDSHAKE_RECORD 22
/* The name follows the length of the list, the type of the name, and the length of the name. */
#define SERVER_NAME_OFFSET 5

G_DEFINE_AUTOPTR_CLEANUP_FUNC(SSL, SSL_free)

static int on_hello(SSL *tls, int *alert, void *unused)
{
    HostName *server = SSL_get_app_data(tls);
    const unsigned char *data = NULL;
    size_t size = 0;
    if (!SSL_client_hello_get0_ext(tls, TLSEXT_TYPE_server_name, &data, &size))
        return SSL_CLIENT_HELLO_RETRY;
    /* Exactly one name is accepted. Given two, the server might use the one that the bridge did not check. */
    gboolean valid =
        size > SERVER_NAME_OFFSET && (size_t)(data[0] << 8 | data[1]) == size - 2 &&
        data[2] == TLSEXT_NAMETYPE_host_name &&
        (size_t)(data[3] << 8 | data[4]) == size - SERVER_NAME_OFFSET &&
        host_name_parse((const char *)data + SERVER_NAME_OFFSET, size - SERVER_NAME_OFFSET, server);
    return valid ? SSL_CLIENT_HELLO_RETRY : SSL_CLIENT_HELLO_ERROR;
}

/* OpenSSL reassembles the records and parses the ClientHello. The callback then stops the handshake. */
static SniffedProtocol sniff_tls(Binary start, HostName *server)
{
    static SSL_CTX *context;
    if (!context) {
        context = SSL_CTX_new(TLS_server_method());
        SSL_CTX_set_client_hello_cb(context, on_hello, NULL);
    }
    g_autoptr(SSL) tls = SSL_new(context);
    BIO *input = BIO_new_mem_buf(start.data, (int)start.len);
    BIO_set_mem_eof_return(input, -1);
    SSL_set_bio(tls, input, BIO_new(BIO_s_null()));
    SSL_set_app_data(tls, server);
    ERR_clear_error();
    int outcome = SSL_get_error(tls, SSL_accept(tls));
    ERR_clear_error();
    return outcome == SSL_ERROR_WANT_CLIENT_HELLO_CB ? SNIFFED_TLS
           : outcome == SSL_ERROR_WANT_READ          ? SNIFFED_UNDECIDED
                                                     : SNIFFED_BAD_TLS;
}

/* Anything that a lenient web server could take for a request line counts as HTTP. */
static SniffedProtocol sniff_text(Binary start)
{
    size_t at = 0;
    while (at < start.len && g_ascii_isspace(start.data[at]))
        at++;
    size_t word = at;
    while (at < start.len &&
           (g_ascii_isalpha(start.data[at]) || start.data[at] == '-' || start.data[at] == '_'))
        at++;
    if (at < start.len && (at == word || !g_ascii_isspace(start.data[at])))
        return SNIFFED_OTHER;
    const uint8_t *end = memchr(start.data + at, '\n', start.len - at);
    if (!end)
        return SNIFFED_UNDECIDED;
    for (const uint8_t *c = start.data + at; c + strlen("HTTP/") <= end; c++)
        if (g_ascii_strncasecmp((const char *)c, "HTTP/", strlen("HTTP/")) == 0)
            return SNIFFED_HTTP;
    return SNIFFED_OTHER;
}

SniffedProtocol sniff_protocol(Binary start, HostName *server)
{
    server->text[0] = '\0';
    return start.len && start.data[0] == TLS_HANDSHAKE_RECORD ? sniff_tls(start, server) : sniff_text(start);
}
