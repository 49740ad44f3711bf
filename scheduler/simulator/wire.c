#include "scheduler/simulator/wire.h"

#define KEEPALIVE_US (20 * SECONDS)
#define BREAK_CHANCE 0.001
#define RECONNECT_CHANCE 0.02 /* This applies while lookups are slow, so that they have an effect. */
#define REPEAT_CHANCE 0.01
#define LATEST_REPEAT_US (15 * SECONDS)

struct RpcServer {
    RpcServerOptions options;
    Process *process;
};

/* Never freed, as calls may outlast it. */
struct RpcChannel {
    const RpcService *service;
    GStrv endpoints;
    size_t current, steady;
    const char *common_name, *token, *steady_method;
    GQueue calls;
    /* When the name lookup for its last connection ends, or zero if it needs a new connection. */
    int64_t resolved_at;
};

/* One end of an exchange. */
struct RpcCall {
    struct Exchange *exchange;
    RpcCall *peer;
    Process *process;
    GList in_process;
    int64_t last_arrival; /* When the last packet that this end has sent arrives. */
    gboolean is_closed;
};

/* Reference counted. */
typedef struct Exchange {
    RpcCall client, server;
    Arena *arena;
    RpcChannel *channel;
    GList in_channel;
    size_t endpoint, *choice;
    const RpcServer *target;
    const ProtobufCMethodDescriptor *method;
    int64_t deadline;
    /* The client uses these. */
    GQueue responses;
    GError *status;
    Cond changed;
    /* The server uses these. */
    Coro *handler;
    void *request, *note;
    const char *caller;
    GBytes *reply;
} Exchange;

typedef struct {
    Exchange *exchange;
    GBytes *message;
    GError *status;
} Packet;

static GHashTable *servers; /* By address. */
static struct {
    int64_t delay, until;
} slow_lookups;

static void exchange_clear(void *arg)
{
    Exchange *exchange = arg;
    g_queue_unlink(&exchange->client.process->calls, &exchange->client.in_process);
    g_queue_unlink(&exchange->server.process->calls, &exchange->server.in_process);
    g_queue_clear_full(&exchange->responses, (GDestroyNotify)g_bytes_unref);
    g_clear_error(&exchange->status);
    g_clear_pointer(&exchange->reply, g_bytes_unref);
    arena_free(exchange->arena);
}

static void exchange_release(Exchange *exchange)
{
    g_rc_box_release_full(exchange, exchange_clear);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Exchange, exchange_release)

static void packet_free(Packet *packet)
{
    exchange_release(packet->exchange);
    g_clear_pointer(&packet->message, g_bytes_unref);
    g_clear_error(&packet->status);
    g_free(packet);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Packet, packet_free)

/* ---- Packets */

/* Takes the message and the status. */
static void deliver_at(int64_t time, const RpcCall *to, LoopFunc func, GBytes *message, GError *status)
{
    Packet packet = { .exchange = g_rc_box_acquire(to->exchange), .message = message, .status = status };
    world_at(time, to->process, func, g_memdup2(&packet, sizeof packet));
}

static void close_client(Exchange *exchange, const GError *status)
{
    if (!exchange->client.is_closed)
        exchange->status = status ? g_error_copy(status) : NULL;
    exchange->client.is_closed = TRUE;
    cond_broadcast(&exchange->changed);
}

static void on_response(void *arg)
{
    g_autoptr(Packet) packet = arg;
    if (packet->message && !packet->exchange->client.is_closed)
        g_queue_push_tail(&packet->exchange->responses, g_bytes_ref(packet->message));
    cond_broadcast(&packet->exchange->changed);
}

static void on_status(void *arg)
{
    const Packet *packet = arg;
    g_autoptr(Exchange) exchange = g_rc_box_acquire(packet->exchange);
    g_autoptr(GError) status = packet->status ? g_error_copy(packet->status) : NULL;
    on_response(arg);
    close_client(exchange, status);
}

static void on_cancel(void *arg)
{
    g_autoptr(Packet) packet = arg;
    packet->exchange->server.is_closed = TRUE;
    if (packet->exchange->handler)
        coro_cancel(packet->exchange->handler);
}

static void sever(Exchange *exchange, int64_t time)
{
    exchange->client.last_arrival = exchange->server.last_arrival = FOREVER;
    deliver_at(time, &exchange->client, on_status, NULL,
               g_error_new(TORPOR_ERROR, ERR_UNAVAILABLE, "the connection broke"));
    deliver_at(time, &exchange->server, on_cancel, NULL, NULL);
}

/* Takes the message and the status. */
static void transmit(RpcCall *from, LoopFunc func, GBytes *message, GError *status)
{
    const Process *to = from->peer->process;
    int64_t arrival = world_arrival(from->process, to);
    arrival = MAX(arrival, from->last_arrival);
    gboolean is_lost = to->is_silent || arrival > world.now + KEEPALIVE_US;
    if (!is_lost && !to->is_dead && !(world.is_stormy && chance(BREAK_CHANCE))) {
        deliver_at(from->last_arrival = arrival, from->peer, func, message, status);
        return;
    }
    if (from->last_arrival != FOREVER)
        sever(from->exchange, world.now + (is_lost ? KEEPALIVE_US : MS));
    g_clear_pointer(&message, g_bytes_unref);
    g_clear_error(&status);
}

void wire_kill(Process *process, gboolean silently)
{
    process->is_dead = TRUE;
    process->is_silent = silently;
    for (const GList *link = process->calls.head; link; link = link->next)
        sever(link->data, world.now + (silently ? KEEPALIVE_US : MS));
}

/* ---- Servers */

static gboolean dispatch(Exchange *exchange, GError **error)
{
    const RpcServerOptions *options = &exchange->target->options;
    const RpcRoute *route = options->routes;
    while (route->method && !g_str_equal(route->method, exchange->method->name))
        route++;
    promise(route->method, "%s does not serve %s", options->address, exchange->method->name);
    g_autofree char *caller =
        options->authenticate ? options->authenticate(&exchange->server, options->context, error) : NULL;
    exchange->caller = caller ? arena_strdup(exchange->arena, caller) : NULL;
    return !*error && route->handler(&exchange->server, options->context, error);
}

static void handle(void *arg)
{
    g_autoptr(Exchange) exchange = arg;
    const RpcServerOptions *options = &exchange->target->options;
    GError *error = NULL;
    exchange->handler = coro_self();
    gboolean ok = dispatch(exchange, &error);
    exchange->handler = NULL;
    promise(!ok == !!error && !error_is(error, ERR_INTERNAL), "%s has ended wrongly: %s",
            exchange->method->name, error ? error->message : "with no error");
    if (options->finished)
        options->finished(&exchange->server, options->context, error);
    transmit(&exchange->server, on_status, ok ? g_steal_pointer(&exchange->reply) : NULL, error);
}

static void on_request(void *arg)
{
    g_autoptr(Packet) packet = arg;
    Exchange *exchange = packet->exchange;
    Binary bytes = binary_from_bytes(packet->message);
    g_autoptr(GError) ignored = NULL;
    exchange->request =
        message_decode(exchange->arena, exchange->method->input, bytes.data, bytes.len, &ignored);
    coro_spawn(handle, g_rc_box_acquire(exchange));
}

RpcServer *rpc_serve(const RpcServerOptions *options, GError **error)
{
    RpcServer *server =
        g_memdup2(&(RpcServer){ .options = *options, .process = world.current }, sizeof *server);
    servers = servers ? servers : g_hash_table_new(g_str_hash, g_str_equal);
    g_hash_table_replace(servers, (char *)options->address, server);
    return server;
}

gboolean rpc_send(RpcCall *call, const void *message, GError **error)
{
    g_assert(call == &call->exchange->server);
    transmit(call, on_response, message_encode(message), NULL);
    coro_park(world.now);
    return !call->is_closed || fail(error, ERR_CANCELLED, "the call has ended");
}

gboolean rpc_reply(RpcCall *call, const void *message)
{
    call->exchange->reply = message_encode(message);
    return TRUE;
}

int rpc_server_port(const RpcServer *server)
{
    return 0;
}

Arena *rpc_arena(RpcCall *call)
{
    return call->exchange->arena;
}

void *rpc_request(RpcCall *call)
{
    return call->exchange->request;
}

const char *rpc_caller(RpcCall *call)
{
    return call->exchange->caller;
}

const char *rpc_token(RpcCall *call)
{
    return call->exchange->channel->token;
}

const char *rpc_peer_name(RpcCall *call)
{
    return call->exchange->channel->common_name;
}

const char *rpc_peer_address(RpcCall *call)
{
    return call->peer->process->name;
}

const char *rpc_method(RpcCall *call)
{
    return call->exchange->method->name;
}

void **rpc_note(RpcCall *call)
{
    return &call->exchange->note;
}

/* ---- Clients */

RpcChannel *rpc_channel_new(const RpcChannelOptions *options)
{
    size_t first = between(0, (int64_t)options->endpoint_count - 1);
    RpcChannel channel = { .service = options->service,
                           .endpoints = g_new0(char *, options->endpoint_count + 1),
                           .current = first,
                           .steady = first,
                           .common_name = options->tls ? options->tls->cert : NULL,
                           .token = options->token ? options->token : "",
                           .steady_method = options->steady_method };
    for (size_t i = 0; i < options->endpoint_count; i++)
        channel.endpoints[i] = g_strdup(options->endpoints[i]);
    return g_memdup2(&channel, sizeof channel);
}

void rpc_channel_free(RpcChannel *channel)
{
}

void rpc_channel_reconnect(RpcChannel *channel)
{
}

static void abort_calls(const RpcChannel *channel, size_t endpoint, const char *why)
{
    g_autoptr(GError) status = g_error_new_literal(TORPOR_ERROR, ERR_UNAVAILABLE, why);
    for (const GList *link = channel->calls.head; link; link = link->next)
        if (((Exchange *)link->data)->endpoint == endpoint &&
            ((Exchange *)link->data)->choice == &channel->current)
            close_client(link->data, status);
}

void rpc_channel_abort(RpcChannel *channel, const char *why)
{
    abort_calls(channel, channel->current, why);
}

static Exchange *exchange_new(RpcChannel *channel, const char *method)
{
    static Process nobody = { "nobody", TRUE };
    size_t *choice = g_strcmp0(method, channel->steady_method) == 0 ? &channel->steady : &channel->current;
    const RpcServer *target = servers ? g_hash_table_lookup(servers, channel->endpoints[*choice]) : NULL;
    Exchange *exchange = g_rc_box_new0(Exchange);
    *exchange =
        (Exchange){ .client = { .exchange = exchange,
                                .peer = &exchange->server,
                                .process = world.current,
                                .in_process.data = exchange },
                    .server = { .exchange = exchange,
                                .peer = &exchange->client,
                                .process = target ? target->process : &nobody,
                                .in_process.data = exchange },
                    .arena = arena_new(),
                    .channel = channel,
                    .in_channel = { exchange },
                    .endpoint = *choice,
                    .choice = choice,
                    .target = target,
                    .method = protobuf_c_service_descriptor_get_method_by_name(channel->service, method) };
    g_queue_push_tail_link(&exchange->client.process->calls, &exchange->client.in_process);
    g_queue_push_tail_link(&exchange->server.process->calls, &exchange->server.in_process);
    return exchange;
}

void wire_slow_lookups(int64_t delay, int64_t end)
{
    slow_lookups.delay = delay;
    slow_lookups.until = end;
}

static gboolean is_resolving(const RpcChannel *channel)
{
    return world.now < channel->resolved_at;
}

/* Returns when the channel has its address. A node's connection lasts until its scheduler fails. */
static int64_t resolve(RpcChannel *channel)
{
    gboolean is_slow = world.now < slow_lookups.until;
    if (channel->resolved_at && !(is_slow && !channel->steady_method && chance(RECONNECT_CHANCE)))
        return channel->resolved_at;
    if (is_slow)
        world.current->waits_for_name_until = world.now + slow_lookups.delay;
    return channel->resolved_at = world.now + (is_slow ? slow_lookups.delay : 0);
}

RpcCall *rpc_open(RpcChannel *channel, const char *method, const void *request, int64_t timeout_ms)
{
    g_assert(request);
    gboolean is_internal = channel->common_name && !*channel->token;
    if (world.is_stormy && (is_internal || g_str_equal(method, "Send")) && chance(REPEAT_CHANCE)) {
        g_autoptr(Exchange) copy = exchange_new(channel, method);
        int64_t arrival = copy->client.last_arrival = world.now + between(0, LATEST_REPEAT_US);
        transmit(&copy->client, on_request, message_encode(request), NULL);
        deliver_at(arrival + SECONDS, &copy->server, on_cancel, NULL, NULL);
        world_count("repeated requests");
    }
    Exchange *exchange = exchange_new(channel, method);
    exchange->deadline = timeout_ms ? deadline_in(timeout_ms) : FOREVER;
    g_queue_push_tail_link(&channel->calls, &exchange->in_channel);
    exchange->client.last_arrival = resolve(channel);
    transmit(&exchange->client, on_request, message_encode(request), NULL);
    return &exchange->client;
}

static void fail_over(const Exchange *exchange, gboolean is_silent)
{
    RpcChannel *channel = exchange->channel;
    size_t count = g_strv_length(channel->endpoints);
    if (!is_resolving(channel))
        channel->resolved_at = 0;
    if (*exchange->choice != exchange->endpoint)
        return;
    if (is_silent && count > 1)
        abort_calls(channel, exchange->endpoint, "it does not answer");
    if (channel->current == exchange->endpoint)
        channel->current = (exchange->endpoint + 1) % count;
    *exchange->choice = (exchange->endpoint + 1) % count;
}

void *rpc_receive(RpcCall *call, Arena *arena, GError **error)
{
    Exchange *exchange = call->exchange;
    while (!exchange->responses.length && !call->is_closed) {
        if (!cond_wait(&exchange->changed, exchange->deadline)) {
            if (coro_check(error)) {
                error_set(error, ERR_TIMEOUT, "%s has timed out", exchange->method->name);
                fail_over(exchange, TRUE);
            }
            return NULL;
        }
    }
    g_autoptr(GBytes) message = g_queue_pop_head(&exchange->responses);
    if (message)
        return message_decode(arena, exchange->method->output, g_bytes_get_data(message, NULL),
                              g_bytes_get_size(message), error);
    if (error_is(exchange->status, ERR_UNAVAILABLE))
        fail_over(exchange, FALSE);
    if (exchange->status)
        g_propagate_error(error, g_error_copy(exchange->status));
    return NULL;
}

/* These two serve other regions and streams of requests, and neither is simulated. */
RpcCall *rpc_open_as(RpcChannel *channel, const char *token, const char *method, const void *request,
                     int64_t timeout_ms)
{
    g_assert_not_reached();
}

void rpc_close_send(RpcCall *call)
{
    g_assert_not_reached();
}

void rpc_call_free(RpcCall *call)
{
    Exchange *exchange = call->exchange;
    if (!call->is_closed || exchange->handler)
        transmit(call, on_cancel, NULL, NULL);
    call->is_closed = TRUE;
    g_queue_unlink(&exchange->channel->calls, &exchange->in_channel);
    exchange_release(exchange);
}

void *rpc_call(RpcChannel *channel, const char *method, const void *request, int64_t timeout_ms, Arena *arena,
               GError **error)
{
    g_autoptr(RpcCall) call = rpc_open(channel, method, request, timeout_ms);
    return rpc_receive(call, arena, error);
}
