/* HTTP requests through libcurl, on the loop. A client keeps its connections open for later requests. */
#pragma once
#include "common/base/message.h"
#include "common/loop/coro.h"

typedef struct HttpClient HttpClient;
typedef struct HttpCall HttpCall;

typedef struct {
    const char *url;
    const char *const *headers; /* Ends with NULL. */
    Binary body;                /* It is copied for a POST. Otherwise it must last as long as the call. */
    int64_t timeout_ms;         /* For the whole exchange. Zero means no timeout. */
    size_t limit_bytes; /* Of the whole response, or if that is read in parts, of what is not read yet. */
    /* If this is set, only IPv4 addresses that it allows are contacted. It returns NULL to allow an address,
     * and otherwise the text of the refusal. */
    const char *(*check_address)(const void *context, uint32_t address);
    const void *check_address_context;
    const char *method; /* NULL means POST. */
    int64_t stall_ms;   /* If not zero, the call fails once almost no data has moved for this long. */
    /* If these are set, the request is signed with SigV4. The scope is "aws:amz:REGION:SERVICE". */
    const char *signature_scope, *access_key, *secret_key;
    /* Follows redirects and uses the environment's proxy, as fits a server that a person has named. */
    gboolean is_browsing;
    /* "HOST:PORT:ADDRESS,ADDRESS...", to connect without a name lookup. May be NULL. */
    const char *known_addresses;
} HttpRequest;

/* Makes a client that speaks HTTP/1.1. Each path may be empty. */
HttpClient *http_client_new(const char *ca_file, const char *cert_file, const char *key_file);
/* Makes a client that speaks HTTP/2, also without TLS, and never sends a request twice. Each open call has a
 * connection to itself. Calls wait while `limit_connections` are in use, unless that is zero. */
HttpClient *http2_client_new(const char *ca_file, const char *cert_file, const char *key_file,
                             long limit_connections);
/* Calls that are open go on, and the connections are closed after the last of them. */
void http_client_free(HttpClient *client);

HttpCall *http_send(HttpClient *client, const HttpRequest *request);
/* Ends the call. Once what has arrived is read, reads fail with ERR_UNAVAILABLE and this message. */
void http_abort(HttpCall *call, const char *why);
void http_call_free(HttpCall *call);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HttpCall, http_call_free)

/* Returns the whole body, whatever the status. Yields, and cannot be cancelled. */
GBytes *http_read_all(HttpCall *call, GError **error);
/* Yields until a part of the body has arrived, and returns it. The part is empty at the end of the body. A
 * slow reader holds the server back. */
GBytes *http_read_some(HttpCall *call, GError **error);
/* Like http_read_some(), but fails with ERR_TIMEOUT at the deadline. */
GBytes *http_read_until(HttpCall *call, int64_t deadline, GError **error);

/* Returns a header or a trailer of the last response, or NULL. It lasts until this is called again. */
const char *http_response_header(const HttpCall *call, const char *name);
/* The URL that the last response came from, after any redirects. It lasts as long as the call. */
const char *http_url(const HttpCall *call);
long http_status(const HttpCall *call);
