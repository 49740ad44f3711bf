#include "common/rpc/call.h"

/* Reference counted: each call holds its channel. */
struct RpcChannel {
    Arena *arena;
    const RpcService *service;
    const char *token;
    grpc_channel_credentials *credentials;
    grpc_channel_args *args;
    char **endpoints;
    grpc_channel **cores;
    const char *steady_method;
    size_t count, current, steady;
    GQueue calls;
};

static void replace_core(RpcChannel *channel, size_t index)
{
    /* Without this scheme, an endpoint's text could select any of gRPC's resolvers. */
    g_autofree char *target = g_strconcat("dns:///", channel->endpoints[index], NULL);
    g_clear_pointer(&channel->cores[index], grpc_channel_destroy);
    channel->cores[index] = grpc_channel_create(target, channel->credentials, channel->args);
}

/* A new gRPC channel would start the name lookup again, and so would never connect if the lookup takes longer
 * than a call may. */
static gboolean is_resolving(const RpcChannel *channel, size_t index)
{
    const char *endpoint = channel->endpoints[index];
    g_autofree char *host = g_strndup(endpoint, strcspn(endpoint, ":"));
    return *host != '[' && !g_hostname_is_ip_address(host) &&
           grpc_channel_check_connectivity_state(channel->cores[index], FALSE) == GRPC_CHANNEL_CONNECTING;
}

void rpc_channel_reconnect(RpcChannel *channel)
{
    for (size_t i = 0; i < channel->count; i++)
        if (!is_resolving(channel, i))
            replace_core(channel, i);
}

static grpc_channel_credentials *credentials_of(const RpcTls *tls)
{
    if (!tls)
        return grpc_insecure_credentials_create();
    grpc_ssl_pem_key_cert_pair identity = { tls->key, tls->cert };
    return grpc_ssl_credentials_create_ex(tls->ca, tls->cert && tls->key ? &identity : NULL, NULL, NULL);
}

void rpc_channel_set_tls(RpcChannel *channel, const RpcTls *tls)
{
    g_clear_pointer(&channel->credentials, grpc_channel_credentials_release);
    channel->credentials = credentials_of(tls);
    for (size_t i = 0; i < channel->count; i++)
        replace_core(channel, i);
}

void rpc_channel_abort(RpcChannel *channel, const char *why)
{
    for (const GList *link = channel->calls.head; link; link = link->next)
        grpc_call_cancel_with_status(((RpcCall *)link->data)->core, GRPC_STATUS_UNAVAILABLE, why, NULL);
}

/* A server that hangs would otherwise keep its calls until the keepalive gives up. */
static void fail_over(const RpcCall *failed, gboolean is_silent)
{
    RpcChannel *channel = failed->channel;
    size_t next = (failed->endpoint + 1) % channel->count;
    for (const GList *link = channel->calls.head; link && is_silent && channel->count > 1;
         link = link->next) {
        const RpcCall *call = link->data;
        if (call->endpoint == failed->endpoint && call->choice == &channel->current)
            grpc_call_cancel_with_status(call->core, GRPC_STATUS_UNAVAILABLE, "it does not answer", NULL);
    }
    if (channel->current == failed->endpoint)
        channel->current = next;
    *failed->choice = next;
}

RpcChannel *rpc_channel_new(const RpcChannelOptions *options)
{
    g_assert(options->endpoint_count > 0);
    call_queue();
    RpcChannel *channel = g_rc_box_new0(RpcChannel);
    Arena *arena = channel->arena = arena_new();
    channel->service = options->service;
    channel->steady_method = options->steady_method;
    channel->count = options->endpoint_count;
    channel->endpoints = arena_array(arena, char *, channel->count);
    channel->cores = arena_array(arena, grpc_channel *, channel->count);
    channel->token = options->token ? arena_strdup(arena, options->token) : NULL;

    channel->args =
        call_channel_args(arena, options->server_name ? arena_strdup(arena, options->server_name) : NULL);
    for (size_t i = 0; i < channel->count; i++)
        channel->endpoints[i] = arena_strdup(arena, options->endpoints[i]);
    rpc_channel_set_tls(channel, options->tls);
    return channel;
}

static void channel_clear(void *arg)
{
    RpcChannel *channel = arg;
    for (size_t i = 0; i < channel->count; i++)
        grpc_channel_destroy(channel->cores[i]);
    grpc_channel_credentials_release(channel->credentials);
    arena_free(channel->arena);
}

void rpc_channel_free(RpcChannel *channel)
{
    g_rc_box_release_full(channel, channel_clear);
}

static gboolean await_status(RpcCall *call, GError **error);

static RpcCall *create_call(RpcChannel *channel, const char *name, int64_t timeout_ms)
{
    const ProtobufCMethodDescriptor *method =
        protobuf_c_service_descriptor_get_method_by_name(channel->service, name);
    g_assert(method);
    RpcCall *call = call_new();
    call->channel = g_rc_box_acquire(channel);
    call->await_status = await_status;
    call->link.data = call;
    g_queue_push_tail_link(&channel->calls, &call->link);
    call->choice = g_strcmp0(name, channel->steady_method) == 0 ? &channel->steady : &channel->current;
    call->endpoint = *call->choice;
    call->sent_type = method->input;
    call->received_type = method->output;
    call->headers_sent = TRUE;

    grpc_slice path =
        grpc_slice_from_copied_string(arena_printf(call->arena, "/%s/%s", channel->service->name, name));
    gpr_timespec deadline =
        timeout_ms ? gpr_time_from_millis(timeout_ms, GPR_TIMESPAN) : gpr_inf_future(GPR_CLOCK_MONOTONIC);
    call->core = grpc_channel_create_call(channel->cores[call->endpoint], NULL, GRPC_PROPAGATE_DEFAULTS,
                                          call_queue(), path, NULL, deadline, NULL);
    grpc_slice_unref(path);
    return call;
}

static grpc_op send_headers_op(const RpcCall *call, const char *token)
{
    if (!token)
        return (grpc_op){ GRPC_OP_SEND_INITIAL_METADATA };
    grpc_metadata *authorization = arena_alloc(call->arena, sizeof *authorization);
    authorization->key = grpc_slice_from_static_string("authorization");
    authorization->value = grpc_slice_from_static_string(arena_printf(call->arena, "Bearer %s", token));
    return (grpc_op){ GRPC_OP_SEND_INITIAL_METADATA, .data.send_initial_metadata = { 1, authorization } };
}

static grpc_op receive_headers_op(RpcCall *call)
{
    return (grpc_op){ GRPC_OP_RECV_INITIAL_METADATA, .data.recv_initial_metadata = { &call->headers } };
}

static grpc_op receive_status_op(RpcCall *call)
{
    call->status_asked = TRUE;
    return (grpc_op){ GRPC_OP_RECV_STATUS_ON_CLIENT,
                      .data.recv_status_on_client = { &call->trailers, &call->status, &call->status_text } };
}

/* Waits for the status, and turns it into an error. */
static gboolean await_status(RpcCall *call, GError **error)
{
    if (!call->status_asked) {
        grpc_op op = receive_status_op(call);
        batch_start(call, &call->ending, &op, 1);
    }
    if (!batch_wait(&call->ending, error))
        return FALSE;
    if (call->status == GRPC_STATUS_OK)
        return TRUE;

    RpcChannel *channel = call->channel;
    const char *text = call_text(call, call->status_text);
    gboolean answered = call_metadata(call, &call->trailers, ANSWERED_TRAILER) != NULL;
    ErrorCode code = (ErrorCode)call->status;
    /* gRPC has several names for a connection that broke. */
    if (!answered && (call->status == GRPC_STATUS_UNKNOWN || code == ERR_INTERNAL || code == ERR_CANCELLED))
        code = ERR_UNAVAILABLE;
    if ((code == ERR_UNAVAILABLE || (code == ERR_TIMEOUT && !answered)) && *call->choice == call->endpoint)
        fail_over(call, code == ERR_TIMEOUT);
    if (answered)
        return fail_because(error, code, call_metadata(call, &call->trailers, REASON_TRAILER), "%s", text);
    return fail(error, code, "call %s: %s", channel->endpoints[call->endpoint], text);
}

void *rpc_call(RpcChannel *channel, const char *method, const void *request, int64_t timeout_ms, Arena *arena,
               GError **error)
{
    g_autoptr(RpcCall) call = create_call(channel, method, timeout_ms);
    const grpc_op ops[] = {
        send_headers_op(call, channel->token),
        call_send_op(call, request, &call->outgoing),
        receive_headers_op(call),
        { GRPC_OP_SEND_CLOSE_FROM_CLIENT },
        call_receive_op(call),
        receive_status_op(call),
    };
    batch_start(call, &call->ending, ops, G_N_ELEMENTS(ops));
    if (!await_status(call, error))
        return NULL;
    if (call->incoming)
        return call_take_message(call, arena, error);
    error_set(error, ERR_INTERNAL, "%s ended with no response", method);
    return NULL;
}

RpcCall *rpc_open(RpcChannel *channel, const char *method, const void *request, int64_t timeout_ms)
{
    return rpc_open_as(channel, channel->token, method, request, timeout_ms);
}

RpcCall *rpc_open_as(RpcChannel *channel, const char *token, const char *method, const void *request,
                     int64_t timeout_ms)
{
    RpcCall *call = create_call(channel, method, timeout_ms);
    grpc_op ops[4] = { send_headers_op(call, token), receive_headers_op(call) };
    if (request) {
        ops[2] = call_send_op(call, request, &call->outgoing);
        ops[3] = (grpc_op){ GRPC_OP_SEND_CLOSE_FROM_CLIENT };
    }
    batch_start(call, &call->opening, ops, request ? 4 : 2);
    return call;
}

void rpc_close_send(RpcCall *call)
{
    batch_start(call, &call->closing, &(grpc_op){ GRPC_OP_SEND_CLOSE_FROM_CLIENT }, 1);
}

void rpc_call_free(RpcCall *call)
{
    if (!call->status_asked || call->ending.pending)
        grpc_call_cancel(call->core, NULL);
    g_queue_unlink(&call->channel->calls, &call->link);
    call_release(call);
}
