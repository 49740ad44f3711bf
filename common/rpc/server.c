#include <grpc/support/alloc.h>

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/metrics/metrics.h"
#include "common/rpc/call.h"
#include "common/rpc/standard.h"

#define WAITING_ACCEPTS 32
#define STATUS_TEXT_BYTES 2000

typedef struct {
    const RpcRoute *route;
    const ProtobufCMethodDescriptor *method;
    void *context;
} Target;

struct RpcServer {
    RpcServerOptions options;
    grpc_server *core;
    int port;
    size_t open_calls;
    GHashTable *targets;                          /* By path. */
    grpc_ssl_server_certificate_config *next_tls; /* It is kept here until one of gRPC's threads takes it. */
};

static void accept_next(RpcServer *server);

static gboolean dispatch(RpcCall *call, const Target *target, GError **error)
{
    const RpcServerOptions *options = &call->server->options;
    g_autofree char *caller = options->authenticate(call, options->context, error);
    if (!caller)
        return FALSE;
    call->caller = arena_strdup(call->arena, caller);

    if (!target)
        return fail(error, ERR_UNIMPLEMENTED, "this server has no such method; is it older than the client?");
    call->received_type = target->method->input;
    call->sent_type = target->method->output;
    if (!target->route->streamed_requests) {
        call->request = rpc_receive(call, call->arena, error);
        if (!call->request)
            return !*error && fail(error, ERR_INVALID, "the call has no request");
    }
    return target->route->handler(call, target->context, error);
}

/* Both strings must last as long as the call. */
static grpc_metadata trailer_of(const char *key, const char *value)
{
    return (grpc_metadata){ .key = grpc_slice_from_static_string(key),
                            .value = grpc_slice_from_static_string(value) };
}

static void send_status(RpcCall *call, const GError *error)
{
    g_autofree char *text = error ? text_cut(error->message, STATUS_TEXT_BYTES) : NULL;
    call->status_text = grpc_slice_from_copied_string(text ? text : "");
    grpc_metadata *trailers = arena_array(call->arena, grpc_metadata, 2);
    size_t trailer_count = 0;
    if (error)
        trailers[trailer_count++] = trailer_of(ANSWERED_TRAILER, "1");
    if (error_reason(error))
        trailers[trailer_count++] =
            trailer_of(REASON_TRAILER, arena_strdup(call->arena, error_reason(error)));

    grpc_op ops[3] = { { .op = GRPC_OP_SEND_STATUS_FROM_SERVER,
                         .data.send_status_from_server = {
                             .trailing_metadata_count = trailer_count,
                             .trailing_metadata = trailers,
                             .status = error ? (grpc_status_code)error_code(error) : GRPC_STATUS_OK,
                             .status_details = &call->status_text,
                         } } };
    size_t count = 1;
    if (!call->headers_sent)
        ops[count++] = (grpc_op){ GRPC_OP_SEND_INITIAL_METADATA };
    if (!error && call->last_outgoing && !call->sending.pending)
        ops[count++] =
            (grpc_op){ GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = call->last_outgoing };
    batch_start(call, &call->ending, ops, count);
}

static void count_call(const Target *target, int64_t started_at, const GError *error)
{
    static Metric calls = { .type = METRIC_COUNTER,
                            .name = "torpor_rpc_calls_total",
                            .help = "Calls served, by gRPC's status code.",
                            .labels = { "method", "code" } };
    static Metric times = { .type = METRIC_SECONDS,
                            .name = "torpor_rpc_seconds",
                            .help = "From a call's start to its status.",
                            .labels = { "method" } };
    const char *method = target ? target->route->method : "unknown";
    char code[8];
    g_snprintf(code, sizeof code, "%d", error ? error_code(error) : 0);
    metric_add(&calls, 1, method, code);
    metric_add(&times, (double)(g_get_monotonic_time() - started_at) / G_USEC_PER_SEC, method);
}

static void handle(void *arg)
{
    RpcCall *call = arg;
    g_autoptr(GError) error = NULL;
    call->handler = coro_self();
    int64_t started_at = g_get_monotonic_time();
    const Target *target = g_hash_table_lookup(call->server->targets, call_text(call, call->details.method));
    gboolean ok = dispatch(call, target, &error);
    g_assert(!ok == !!error);
    call->handler = NULL;
    if (error_is(error, ERR_INTERNAL))
        log_error("%s: %s", call_text(call, call->details.method), error->message);
    if (call->server->options.finished)
        call->server->options.finished(call, call->server->options.context, error);
    send_status(call, error);
    count_call(target, started_at, error);
    call->server->open_calls--;
    call_release(call);
}

static void on_closed(RpcCall *call)
{
    if (call->cancelled && call->handler)
        coro_cancel(call->handler);
}

static void on_accepted(RpcCall *call)
{
    accept_next(call->server);
    if (!call->opening.ok)
        return;
    call->closing.completed = on_closed;
    batch_start(call, &call->closing,
                &(grpc_op){ GRPC_OP_RECV_CLOSE_ON_SERVER, .data.recv_close_on_server = { &call->cancelled } },
                1);
    if (call->server->open_calls >= RPC_LIMIT_CALLS) {
        g_autoptr(GError) error = NULL;
        error_set(&error, ERR_EXHAUSTED, "the server has reached its limit of %d open calls",
                  RPC_LIMIT_CALLS);
        send_status(call, error);
        return;
    }
    call->server->open_calls++;
    coro_spawn(handle, g_rc_box_acquire(call));
}

static void accept_next(RpcServer *server)
{
    RpcCall *call = call_new();
    call->server = server;
    call->opening.completed = on_accepted;
    grpc_server_request_call(server->core, &call->core, &call->details, &call->headers, call_queue(),
                             call_queue(), batch_begin(call, &call->opening));
    call_release(call);
}

static void add_service(RpcServer *server, const RpcService *service, const RpcRoute *routes, void *context)
{
    for (const RpcRoute *route = routes; route->method; route++) {
        Target target = { .route = route,
                          .method = protobuf_c_service_descriptor_get_method_by_name(service, route->method),
                          .context = context };
        g_assert(target.method);
        g_hash_table_insert(server->targets, g_strdup_printf("/%s/%s", service->name, route->method),
                            g_memdup2(&target, sizeof target));
    }
}

/* gRPC wants roots even of a server that asks for no certificate. */
void rpc_server_set_tls(RpcServer *server, const RpcTls *tls)
{
    grpc_ssl_pem_key_cert_pair identity = { tls->key, tls->cert };
    grpc_ssl_server_certificate_config_destroy(g_atomic_pointer_exchange(
        &server->next_tls, grpc_ssl_server_certificate_config_create(tls->ca, &identity, 1)));
}

/* gRPC calls this before each handshake. */
static grpc_ssl_certificate_config_reload_status fetch_tls(void *server,
                                                           grpc_ssl_server_certificate_config **config)
{
    *config = g_atomic_pointer_exchange(&((RpcServer *)server)->next_tls, NULL);
    return *config ? GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW : GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
}

static int listen_on(RpcServer *server)
{
    rpc_server_set_tls(server, server->options.tls);
    grpc_server_credentials *credentials = grpc_ssl_server_credentials_create_with_options(
        grpc_ssl_server_credentials_create_options_using_config_fetcher(
            server->options.mutual ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
                                   : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE,
            fetch_tls, server));
    int port = grpc_server_add_http2_port(server->core, server->options.address, credentials);
    grpc_server_credentials_release(credentials);
    return port;
}

RpcServer *rpc_serve(const RpcServerOptions *options, GError **error)
{
    g_assert(options->tls->cert && options->tls->key && options->tls->ca);
    g_autoptr(Arena) arena = arena_new();
    grpc_completion_queue *queue = call_queue();
    grpc_server *core = grpc_server_create(call_channel_args(arena, NULL), NULL);
    grpc_server_register_completion_queue(core, queue, NULL);
    RpcServer *server = g_memdup2(&(RpcServer){ .options = *options, .core = core }, sizeof *server);
    server->port = listen_on(server);
    if (!server->port) {
        grpc_server_destroy(core);
        grpc_ssl_server_certificate_config_destroy(server->next_tls);
        g_free(server);
        error_set(error, ERR_UNAVAILABLE,
                  "cannot listen on \"%s\": the port is taken, the address is not this machine's, or the key "
                  "does not fit the certificate",
                  options->address);
        error_set_reason(error, REASON_CANNOT_LISTEN);
        return NULL;
    }

    server->targets = g_hash_table_new(g_str_hash, g_str_equal);
    add_service(server, options->service, options->routes, options->context);
    if (options->second_service)
        add_service(server, options->second_service, options->second_routes, options->context);
    add_service(server, health_service, health_routes, &server->options);
    add_service(server, reflection_service, reflection_routes, &server->options);
    grpc_server_start(core);
    for (int i = 0; i < WAITING_ACCEPTS; i++)
        accept_next(server);
    return server;
}

int rpc_server_port(const RpcServer *server)
{
    return server->port;
}

Arena *rpc_arena(RpcCall *call)
{
    return call->arena;
}

void *rpc_request(RpcCall *call)
{
    return call->request;
}

const char *rpc_caller(RpcCall *call)
{
    return call->caller;
}

const char *rpc_token(RpcCall *call)
{
    static const char scheme[] = "Bearer ";
    const char *value = call_metadata(call, &call->headers, "authorization");
    return value && g_ascii_strncasecmp(value, scheme, strlen(scheme)) == 0 ? value + strlen(scheme) : "";
}

static const char *peer_property(RpcCall *call, const char *name)
{
    grpc_auth_context *context = grpc_call_auth_context(call->core);
    grpc_auth_property_iterator all = grpc_auth_context_find_properties_by_name(context, name);
    const grpc_auth_property *first = grpc_auth_property_iterator_next(&all);
    const char *text =
        first && strlen(first->value) == first->value_length ? arena_strdup(call->arena, first->value) : "";
    grpc_auth_context_release(context);
    return text;
}

const char *rpc_peer_name(RpcCall *call)
{
    return peer_property(call, GRPC_X509_CN_PROPERTY_NAME);
}

const char *rpc_peer_certificate(RpcCall *call)
{
    return peer_property(call, GRPC_X509_PEM_CERT_PROPERTY_NAME);
}

const char *rpc_peer_address(RpcCall *call)
{
    char *peer = grpc_call_get_peer(call->core), *colon = strchr(peer, ':');
    g_autofree char *address = g_uri_unescape_string(colon ? colon + 1 : peer, NULL);
    gpr_free(peer);
    return arena_strdup(call->arena, address ? address : "");
}

const char *rpc_method(RpcCall *call)
{
    const char *path = call_text(call, call->details.method), *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

void **rpc_note(RpcCall *call)
{
    return &call->note;
}

gboolean rpc_reply(RpcCall *call, const void *message)
{
    call_send_op(call, message, &call->last_outgoing);
    return TRUE;
}
