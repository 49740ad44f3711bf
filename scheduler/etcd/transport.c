#include "scheduler/etcd/transport.h"

#include <inttypes.h>

#include "common/http/http.h"
#include "scheduler/etcd/framing.h"
#include "scheduler/etcd/resolver.h"

/* Each open call has a connection to itself. Calls beyond this many in one pool wait for a connection. */
#define POOL_CONNECTIONS 64
/* What may arrive before the calling coroutine has read it. */
#define UNREAD_LIMIT_BYTES (16 * MIB)

/* Separate pools keep a flood of reads and writes from delaying the renewal of a lease. */
typedef enum {
    POOL_GENERAL,
    POOL_LEASES,
    POOL_WATCHES, /* It has no limit, because a process has a fixed number of watches. */
    POOL_COUNT,
} Pool;

struct EtcdTransport {
    const char *scheme;
    char *address; /* HOST:PORT. */
    const Config__Tls *tls;
    Resolver *resolver;            /* NULL if the host is an IP address. */
    HttpClient *pools[POOL_COUNT]; /* Each is NULL until it is needed. */
    uint64_t generation;           /* Rises whenever the pools are discarded. */
    GQueue watches;
};

typedef struct {
    EtcdTransport *transport;
    uint64_t generation;
    const MessageType *response_type;
    int64_t deadline;
    gboolean is_watch;
    HttpCall *http;
    GByteArray *body;    /* What has arrived of the response. */
    size_t parsed_bytes; /* The part of `body` whose messages have been returned. */
} Call;

struct EtcdWatch {
    Call call;
};

EtcdTransport *etcd_transport_new(const char *endpoint, const Config__Tls *tls)
{
    g_autofree char *url = g_strconcat(strstr(endpoint, "://") ? "" : "http://", endpoint, NULL);
    g_autofree char *host = NULL;
    int port = 0;
    EtcdTransport *transport = g_new0(EtcdTransport, 1);
    transport->scheme = g_str_has_prefix(url, "https:") ? "https" : "http";
    transport->tls = tls;
    if (!g_uri_split_network(url, G_URI_FLAGS_SCHEME_NORMALIZE, NULL, &host, &port, NULL)) {
        transport->address = g_strdup(endpoint); /* Each call fails, and libcurl says what is wrong. */
        return transport;
    }
    transport->address = g_strdup_printf(strchr(host, ':') ? "[%s]:%d" : "%s:%d", host, port);
    transport->resolver = g_hostname_is_ip_address(host) ? NULL : resolver_new(host);
    return transport;
}

/* ---- Connections */

static HttpClient *pool_for(EtcdTransport *transport, const ProtobufCServiceDescriptor *service)
{
    Pool pool = service == &etcd__watch__descriptor   ? POOL_WATCHES
                : service == &etcd__lease__descriptor ? POOL_LEASES
                                                      : POOL_GENERAL;
    const Config__Tls *tls = transport->tls;
    if (!transport->pools[pool])
        transport->pools[pool] = http2_client_new(tls->ca_file, tls->cert_file, tls->key_file,
                                                  pool == POOL_WATCHES ? 0 : POOL_CONNECTIONS);
    return transport->pools[pool];
}

/* When one connection has failed, the idle ones are probably dead too, and the member may have a new address.
 * Calls that are open go on. */
static void discard_connections(const Call *failed)
{
    EtcdTransport *transport = failed->transport;
    if (failed->generation != transport->generation)
        return;
    transport->generation++;
    for (Pool pool = 0; pool < POOL_COUNT; pool++)
        g_clear_pointer(&transport->pools[pool], http_client_free);
    if (transport->resolver)
        resolver_refresh(transport->resolver);
}

/* ---- Calls */

static void call_clear(Call *call)
{
    g_clear_pointer(&call->http, http_call_free);
    g_clear_pointer(&call->body, g_byte_array_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Call, call_clear)

static gboolean call_start(Call *call, EtcdTransport *transport, const ProtobufCServiceDescriptor *service,
                           const char *method, const void *request, int64_t timeout_ms, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    *call = (Call){
        .transport = transport,
        .response_type = protobuf_c_service_descriptor_get_method_by_name(service, method)->output,
        .deadline = deadline_in(timeout_ms),
        .is_watch = service == &etcd__watch__descriptor,
        .body = g_byte_array_new(),
    };
    const char *addresses =
        transport->resolver ? resolver_addresses(transport->resolver, call->deadline, error) : NULL;
    if (*error)
        return FALSE;

    /* With the timeout, etcd stops work for which nobody waits any longer. */
    const char *timeout = arena_printf(arena, "grpc-timeout: %" PRId64 "m", timeout_ms);
    const char *headers[] = { "content-type: application/grpc", "te: trailers",
                              call->is_watch ? NULL : timeout, NULL };
    HttpRequest post = {
        .url = arena_printf(arena, "%s://%s/%s/%s", transport->scheme, transport->address, service->name,
                            method),
        .headers = headers,
        .body = framing_encode(request, arena),
        .limit_bytes = UNREAD_LIMIT_BYTES,
        .known_addresses = addresses ? arena_printf(arena, "%s:%s", transport->address, addresses) : NULL,
    };
    call->generation = transport->generation;
    call->http = http_send(pool_for(transport, service), &post);
    return TRUE;
}

/* Adds to the body what arrives next. Returns how many bytes that was: zero at the end, or after an error. */
static size_t read_more(Call *call, GError **error)
{
    g_autoptr(GBytes) part = http_read_until(call->http, call->deadline, error);
    if (!part) {
        if (error_is(*error, ERR_UNAVAILABLE) || (error_is(*error, ERR_TIMEOUT) && !call->is_watch))
            discard_connections(call);
        return 0;
    }
    if (http_status(call->http) != 200) {
        error_set(error, ERR_UNAVAILABLE, "the answer has HTTP status %ld", http_status(call->http));
        return 0;
    }
    Binary bytes = binary_from_bytes(part);
    g_byte_array_remove_range(call->body, 0, call->parsed_bytes);
    g_byte_array_append(call->body, bytes.data, bytes.len);
    call->parsed_bytes = 0;
    return bytes.len;
}

static gboolean check_end(const Call *call, GError **error)
{
    g_autofree char *status = g_strdup(http_response_header(call->http, "grpc-status"));
    return framing_check_status(status, http_response_header(call->http, "grpc-message"), error) &&
           (call->parsed_bytes == call->body->len ||
            fail(error, ERR_UNAVAILABLE, "the response ends in the middle of a message"));
}

/* Returns NULL with no error if the call has ended with the status OK. */
static void *call_receive(Call *call, Arena *arena, GError **error)
{
    do {
        Binary message, rest = { .len = call->body->len - call->parsed_bytes };
        rest.data = rest.len ? call->body->data + call->parsed_bytes : NULL;
        size_t frame_bytes = framing_parse(rest, &message, error);
        call->parsed_bytes += frame_bytes;
        if (frame_bytes)
            return message_decode(arena, call->response_type, message.data, message.len, error);
    } while (!*error && read_more(call, error));
    if (!*error)
        check_end(call, error);
    return NULL;
}

static void *fail_call(const EtcdTransport *transport, GError **error)
{
    g_prefix_error(error, "call %s: ", transport->address);
    return NULL;
}

void *etcd_transport_call(EtcdTransport *transport, const ProtobufCServiceDescriptor *service,
                          const char *method, const void *request, int64_t timeout_ms, Arena *arena,
                          GError **error)
{
    g_auto(Call) call = { 0 };
    if (!call_start(&call, transport, service, method, request, timeout_ms, error))
        return fail_call(transport, error);
    void *response = call_receive(&call, arena, error);
    /* The second receive waits for the status, which follows the response. */
    if (!*error && (!response || call_receive(&call, arena, error)))
        error_set(error, ERR_UNAVAILABLE, "%s did not have exactly one response", method);
    return *error ? fail_call(transport, error) : response;
}

/* ---- Watches */

EtcdWatch *etcd_transport_watch(EtcdTransport *transport, const Etcd__WatchRequest *request,
                                int64_t timeout_ms, GError **error)
{
    g_autoptr(EtcdWatch) watch = g_new0(EtcdWatch, 1);
    /* Watch takes a stream of requests. etcd goes on sending events after that stream has ended. */
    if (!call_start(&watch->call, transport, &etcd__watch__descriptor, "Watch", request, timeout_ms, error))
        return fail_call(transport, error);
    g_queue_push_tail(&transport->watches, watch);
    return g_steal_pointer(&watch);
}

void etcd_transport_abort_watches(EtcdTransport *transport, const char *why)
{
    for (const GList *link = transport->watches.head; link; link = link->next)
        http_abort(((EtcdWatch *)link->data)->call.http, why);
}

const Etcd__WatchResponse *etcd_watch_next(EtcdWatch *watch, Arena *arena, GError **error)
{
    const Etcd__WatchResponse *response = call_receive(&watch->call, arena, error);
    return *error ? fail_call(watch->call.transport, error) : response;
}

void etcd_watch_free(EtcdWatch *watch)
{
    g_queue_remove(&watch->call.transport->watches, watch);
    call_clear(&watch->call);
    g_free(watch);
}
