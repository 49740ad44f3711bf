#include "common/http/http.h"

#include <curl/curl.h>
#include <event2/event.h>
#include <netinet/in.h>

#include "common/loop/stall.h"
#include "common/loop/sync.h"

/* This includes the name lookup, which takes 5 s whenever the first DNS server is down. */
#define CONNECT_TIMEOUT_MS 10000L
#define BROWSING_TIMEOUT_MS 30000L
#define LIMIT_REDIRECTS 10L
#define KEPT_CONNECTIONS 64L
#define KEEPALIVE_SECONDS 5L
#define STALL_BYTES_PER_SECOND 100L
#define BULK_BUFFER_BYTES (256 * 1024L)
/* libcurl 7.88 reads up to 32 KiB of an HTTP/2 connection at once. If that does not fit its receive buffer,
 * it can keep the rest, and wait for the socket although the server has nothing more to send. */
#define HTTP2_BUFFER_BYTES (64 * 1024L)

/* Reference counted: each call holds its client. */
struct HttpClient {
    CURLM *multi;
    struct event *timer;
    char *ca_file, *cert_file, *key_file;
    gboolean is_http2;
};

struct HttpCall {
    HttpClient *client;
    CURL *easy;
    struct curl_slist *headers, *known_addresses;
    GByteArray *received;
    size_t limit_bytes;
    gboolean paused, done;
    CURLcode result;
    char error_text[CURL_ERROR_SIZE];
    Cond progress;
    HttpRequest request; /* Only for its `check_address`. */
    const char *refusal;
    gboolean was_sent, needs_new_connection; /* For HTTP/2. */
};

/* Without TLS, libcurl 7.88 can start HTTP/2 on a new connection only with "prior knowledge", but with that
 * option it breaks any connection that it reuses. So such a call first tries without the option, and may not
 * open a socket. If there was no connection to reuse, it starts again with the option. */
static curl_socket_t refuse_socket(void *call, curlsocktype purpose, struct curl_sockaddr *peer)
{
    ((HttpCall *)call)->needs_new_connection = TRUE;
    return CURL_SOCKET_BAD;
}

static void restart_on_new_connection(HttpCall *call)
{
    call->needs_new_connection = FALSE;
    curl_multi_remove_handle(call->client->multi, call->easy);
    curl_easy_setopt(call->easy, CURLOPT_OPENSOCKETFUNCTION, NULL);
    curl_easy_setopt(call->easy, CURLOPT_HTTP_VERSION, CURL_HTTP_VERSION_2_PRIOR_KNOWLEDGE);
    curl_easy_setopt(call->easy, CURLOPT_FRESH_CONNECT, 1L);
    curl_multi_add_handle(call->client->multi, call->easy);
}

static void advance(HttpClient *client, curl_socket_t socket, int events)
{
    int count = 0;
    stall_begin_iteration();
    curl_multi_socket_action(client->multi, socket, events, &count);
    for (const CURLMsg *message; (message = curl_multi_info_read(client->multi, &count));) {
        HttpCall *call = NULL;
        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &call);
        if (call->needs_new_connection) {
            restart_on_new_connection(call);
            continue;
        }
        call->result = message->data.result;
        call->done = TRUE;
        cond_broadcast(&call->progress);
    }
}

static void on_socket_ready(evutil_socket_t socket, short events, void *client)
{
    advance(client, socket,
            (events & EV_READ ? CURL_CSELECT_IN : 0) | (events & EV_WRITE ? CURL_CSELECT_OUT : 0));
}

static void on_timer(evutil_socket_t unused, short events, void *client)
{
    advance(client, CURL_SOCKET_TIMEOUT, 0);
}

static int watch_socket(CURL *easy, curl_socket_t socket, int wanted, void *arg, void *old_event)
{
    HttpClient *client = arg;
    if (old_event)
        event_free(old_event);
    if (wanted == CURL_POLL_REMOVE)
        return 0;
    short events =
        EV_PERSIST | (wanted & CURL_POLL_IN ? EV_READ : 0) | (wanted & CURL_POLL_OUT ? EV_WRITE : 0);
    struct event *event = event_new(loop_base(), socket, events, on_socket_ready, client);
    event_add(event, NULL);
    curl_multi_assign(client->multi, socket, event);
    return 0;
}

static int set_timer(CURLM *multi, long ms, void *arg)
{
    const HttpClient *client = arg;
    if (ms < 0)
        evtimer_del(client->timer);
    else
        evtimer_add(client->timer, (&(struct timeval){ ms / 1000, ms % 1000 * 1000 }));
    return 0;
}

HttpClient *http_client_new(const char *ca_file, const char *cert_file, const char *key_file)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
    HttpClient *client = g_rc_box_new0(HttpClient);
    client->multi = curl_multi_init();
    client->timer = evtimer_new(loop_base(), on_timer, client);
    client->ca_file = *ca_file ? g_strdup(ca_file) : NULL;
    client->cert_file = *cert_file ? g_strdup(cert_file) : NULL;
    client->key_file = *key_file ? g_strdup(key_file) : NULL;
    curl_multi_setopt(client->multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
    curl_multi_setopt(client->multi, CURLMOPT_SOCKETDATA, client);
    curl_multi_setopt(client->multi, CURLMOPT_TIMERFUNCTION, set_timer);
    curl_multi_setopt(client->multi, CURLMOPT_TIMERDATA, client);
    curl_multi_setopt(client->multi, CURLMOPT_MAXCONNECTS, KEPT_CONNECTIONS);
    return client;
}

HttpClient *http2_client_new(const char *ca_file, const char *cert_file, const char *key_file,
                             long limit_connections)
{
    HttpClient *client = http_client_new(ca_file, cert_file, key_file);
    client->is_http2 = TRUE;
    /* When calls share a connection, libcurl 7.88 loses the trailers of about one in ten. */
    curl_multi_setopt(client->multi, CURLMOPT_PIPELINING, CURLPIPE_NOTHING);
    curl_multi_setopt(client->multi, CURLMOPT_MAX_HOST_CONNECTIONS, limit_connections);
    return client;
}

static void client_clear(void *arg)
{
    HttpClient *client = arg;
    curl_multi_cleanup(client->multi);
    event_free(client->timer);
    g_free(client->ca_file);
    g_free(client->cert_file);
    g_free(client->key_file);
}

void http_client_free(HttpClient *client)
{
    g_rc_box_release_full(client, client_clear);
}

static size_t on_data(char *data, size_t size, size_t count, void *arg)
{
    HttpCall *call = arg;
    cond_broadcast(&call->progress);
    call->paused = call->received->len > call->limit_bytes;
    if (call->paused)
        return CURL_WRITEFUNC_PAUSE;
    g_byte_array_append(call->received, (const guint8 *)data, size * count);
    return size * count;
}

static curl_socket_t open_checked_socket(void *arg, curlsocktype purpose, struct curl_sockaddr *peer)
{
    HttpCall *call = arg;
    struct sockaddr_in address;
    memcpy(&address, &peer->addr, sizeof address);
    call->refusal = peer->family == AF_INET ? call->request.check_address(call->request.check_address_context,
                                                                          ntohl(address.sin_addr.s_addr))
                                            : "it is not an IPv4 address";
    return call->refusal ? CURL_SOCKET_BAD : socket(AF_INET, peer->socktype | SOCK_CLOEXEC, peer->protocol);
}

static void set_transport(CURL *easy, const HttpClient *client)
{
    curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_PROXY, "");
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    /* Otherwise a call that ends during its name lookup blocks the loop until libcurl's resolver thread
     * returns. This detaches the thread, which then cleans up after itself. */
    curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, CONNECT_TIMEOUT_MS);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPIDLE, KEEPALIVE_SECONDS);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPINTVL, KEEPALIVE_SECONDS);
    curl_easy_setopt(easy, CURLOPT_SSLCERT, client->cert_file);
    curl_easy_setopt(easy, CURLOPT_SSLKEY, client->key_file);
    if (client->ca_file) {
        curl_easy_setopt(easy, CURLOPT_CAINFO, client->ca_file);
        curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
    }
}

/* If a reused connection breaks before any answer, libcurl sends the request again on a new one. The server
 * may have acted on the first copy, and the caller would see only the answer to the second. */
static int allow_first_send(void *arg, char *peer_ip, char *local_ip, int peer_port, int local_port)
{
    HttpCall *call = arg;
    if (call->was_sent)
        return CURL_PREREQFUNC_ABORT;
    call->was_sent = TRUE;
    return CURL_PREREQFUNC_OK;
}

static void set_http2(HttpCall *call, const char *url)
{
    curl_easy_setopt(call->easy, CURLOPT_HTTP_VERSION, CURL_HTTP_VERSION_2_0);
    curl_easy_setopt(call->easy, CURLOPT_BUFFERSIZE, HTTP2_BUFFER_BYTES);
    curl_easy_setopt(call->easy, CURLOPT_PREREQFUNCTION, allow_first_send);
    curl_easy_setopt(call->easy, CURLOPT_PREREQDATA, call);
    if (g_str_has_prefix(url, "http:")) {
        curl_easy_setopt(call->easy, CURLOPT_OPENSOCKETFUNCTION, refuse_socket);
        curl_easy_setopt(call->easy, CURLOPT_OPENSOCKETDATA, call);
    }
}

static void set_request(CURL *easy, const HttpRequest *request)
{
    curl_easy_setopt(easy, CURLOPT_URL, request->url);
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, request->method);
    if (request->body.data) {
        curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE, (long)request->body.len);
        curl_easy_setopt(easy, request->method ? CURLOPT_POSTFIELDS : CURLOPT_COPYPOSTFIELDS,
                         request->body.data);
    }
    curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, (long)request->timeout_ms);
    if (request->stall_ms) {
        curl_easy_setopt(easy, CURLOPT_LOW_SPEED_LIMIT, STALL_BYTES_PER_SECOND);
        curl_easy_setopt(easy, CURLOPT_LOW_SPEED_TIME, (long)(request->stall_ms + 999) / 1000);
    }
    if (request->limit_bytes > BULK_BUFFER_BYTES && request->method)
        curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, BULK_BUFFER_BYTES);
    if (request->is_browsing) { /* libcurl does not pass an Authorization header on to another host. */
        curl_easy_setopt(easy, CURLOPT_PROXY, NULL);
        curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, BROWSING_TIMEOUT_MS);
        curl_easy_setopt(easy, CURLOPT_FOLLOWLOCATION, 1L);
        curl_easy_setopt(easy, CURLOPT_MAXREDIRS, LIMIT_REDIRECTS);
        curl_easy_setopt(easy, CURLOPT_REDIR_PROTOCOLS_STR,
                         g_str_has_prefix(request->url, "https:") ? "https" : "http,https");
    }
    if (request->signature_scope) {
        curl_easy_setopt(easy, CURLOPT_AWS_SIGV4, request->signature_scope);
        curl_easy_setopt(easy, CURLOPT_USERNAME, request->access_key);
        curl_easy_setopt(easy, CURLOPT_PASSWORD, request->secret_key);
    }
}

HttpCall *http_send(HttpClient *client, const HttpRequest *request)
{
    HttpCall *call = g_new0(HttpCall, 1);
    CURL *easy = call->easy = curl_easy_init();
    call->client = g_rc_box_acquire(client);
    call->received = g_byte_array_new();
    call->limit_bytes = request->limit_bytes;
    for (const char *const *header = request->headers; header && *header; header++)
        call->headers = curl_slist_append(call->headers, *header);

    set_transport(easy, client);
    set_request(easy, request);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, call->headers);
    curl_easy_setopt(easy, CURLOPT_PRIVATE, call);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, call->error_text);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, call);
    if (request->known_addresses) {
        call->known_addresses = curl_slist_append(NULL, request->known_addresses);
        curl_easy_setopt(easy, CURLOPT_RESOLVE, call->known_addresses);
    }
    if (client->is_http2)
        set_http2(call, request->url);
    if (request->check_address) {
        g_assert(!client->is_http2); /* Both need the callback that opens sockets. */
        call->request = *request;
        curl_easy_setopt(easy, CURLOPT_IPRESOLVE, CURL_IPRESOLVE_V4);
        curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, open_checked_socket);
        curl_easy_setopt(easy, CURLOPT_OPENSOCKETDATA, call);
    }
    curl_multi_add_handle(client->multi, easy);
    advance(client, CURL_SOCKET_TIMEOUT, 0);
    return call;
}

void http_abort(HttpCall *call, const char *why)
{
    if (call->done)
        return;
    curl_multi_remove_handle(call->client->multi, call->easy);
    g_strlcpy(call->error_text, why, sizeof call->error_text);
    call->result = CURLE_RECV_ERROR;
    call->paused = FALSE;
    call->done = TRUE;
    cond_broadcast(&call->progress);
}

void http_call_free(HttpCall *call)
{
    curl_multi_remove_handle(call->client->multi, call->easy);
    curl_easy_cleanup(call->easy);
    curl_slist_free_all(call->headers);
    curl_slist_free_all(call->known_addresses);
    g_byte_array_unref(call->received);
    http_client_free(call->client);
    g_free(call);
}

static GBytes *fail_transfer(const HttpCall *call, GError **error)
{
    if (call->paused)
        error_set(error, ERR_EXHAUSTED, "the response is larger than the limit of %zu bytes",
                  call->limit_bytes);
    else if (call->refusal)
        error_set(error, ERR_DENIED, "%s", call->refusal);
    else if (call->result == CURLE_ABORTED_BY_CALLBACK)
        error_set(error, ERR_UNAVAILABLE, "the connection broke after the request was sent");
    else
        error_set(error, ERR_UNAVAILABLE, "%s",
                  *call->error_text ? call->error_text : curl_easy_strerror(call->result));
    if (call->result == CURLE_PEER_FAILED_VERIFICATION)
        error_set_reason(error, REASON_UNTRUSTED_CERTIFICATE);
    return NULL;
}

GBytes *http_read_all(HttpCall *call, GError **error)
{
    while (!call->done && !call->paused)
        cond_wait_through(&call->progress);
    if (call->paused || call->result != CURLE_OK)
        return fail_transfer(call, error);
    gsize size = 0;
    guint8 *data = g_byte_array_steal(call->received, &size);
    return g_bytes_new_take(data, size);
}

GBytes *http_read_some(HttpCall *call, GError **error)
{
    return http_read_until(call, FOREVER, error);
}

GBytes *http_read_until(HttpCall *call, int64_t deadline, GError **error)
{
    if (call->paused && !call->received->len) {
        call->paused = FALSE;
        curl_easy_pause(call->easy, CURLPAUSE_CONT);
    }
    while (!call->received->len && !call->done) {
        if (!cond_wait(&call->progress, deadline)) {
            if (coro_check(error))
                error_set(error, ERR_TIMEOUT, "the server has not answered in time");
            return NULL;
        }
    }
    if (!call->received->len && call->result != CURLE_OK)
        return fail_transfer(call, error);
    gsize size = 0;
    guint8 *data = g_byte_array_steal(call->received, &size);
    return g_bytes_new_take(data, size);
}

const char *http_response_header(const HttpCall *call, const char *name)
{
    struct curl_header *header = NULL;
    return curl_easy_header(call->easy, name, 0, CURLH_HEADER | CURLH_TRAILER, -1, &header) == CURLHE_OK
               ? header->value
               : NULL;
}

const char *http_url(const HttpCall *call)
{
    char *url = NULL;
    curl_easy_getinfo(call->easy, CURLINFO_EFFECTIVE_URL, &url);
    return url ? url : "";
}

long http_status(const HttpCall *call)
{
    long status = 0;
    curl_easy_getinfo(call->easy, CURLINFO_RESPONSE_CODE, &status);
    return status;
}
