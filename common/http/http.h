/* HTTP/1.1 requests through libcurl, on the loop. Connections are kept and shared. */
#pragma once
#include "common/base/message.h"
#include "common/loop/coro.h"

typedef struct HttpClient HttpClient;
typedef struct HttpCall HttpCall;

typedef struct {
    const char *url;
    const char *const *headers;
    Binary body;        /* Copied for a POST. Otherwise it must last as long as the call. */
    int64_t timeout_ms; /* For the whole exchange. Zero for none. */
    size_t limit_bytes; /* Of the response, or of what waits to be read. */
    /* If set, only IPv4 addresses for which it returns NULL are contacted. Otherwise it says why not. */
    const char *(*vet)(const void *context, uint32_t address);
    const void *vet_context;
    const char *method; /* NULL for POST. */
    int64_t stall_ms;   /* If not zero, the call fails once next to nothing has moved for so long. */
    /* If set, the request is signed with SigV4, for "aws:amz:REGION:SERVICE". */
    const char *signature_scope, *access_key, *secret_key;
    /* For a server that a person has named: redirects are followed, and the environment's proxy is used. */
    gboolean is_browsing;
} HttpRequest;

/* Each path may be empty. */
HttpClient *http_client_new(const char *ca_file, const char *cert_file, const char *key_file);
/* Its calls must have been freed. */
void http_client_free(HttpClient *client);

HttpCall *http_send(HttpClient *client, const HttpRequest *request);
void http_call_free(HttpCall *call);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HttpCall, http_call_free)

/* The whole body, whatever the status. Yields, and cannot be cancelled. */
GBytes *http_read_all(HttpCall *call, GError **error);
/* What has come, which is empty at the end. Yields; the server is held back in between. */
GBytes *http_read_some(HttpCall *call, GError **error);

/* Of the last response, or NULL. It lasts until the next such call. */
const char *http_header(const HttpCall *call, const char *name);
/* The URL that the last response came from, after any redirects. It lasts as long as the call. */
const char *http_url(const HttpCall *call);
long http_status(const HttpCall *call);
