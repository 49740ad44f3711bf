#include "scheduler/regions/remote_regions.h"

#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/crypto/pki.h"
#include "common/metrics/metrics.h"
#include "proto/limits.h"

#define PROBE_EVERY_MS 1000
#define PROBE_TIMEOUT_MS 5000
#define TIMEOUT_MS 3000
#define SILENT_TIMEOUT_MS 300

struct RemoteRegion {
    const Config__Peer *config;
    const char *here;
    RpcChannel *own, *api; /* The channels for the Peer service and for the public API. */
    gboolean is_silent;
};

typedef struct RemoteRegions {
    RemoteRegion *list;
    size_t count;
    char *authorities;
} RemoteRegions;

static char *encode_caller(const RemoteRegion *peer, Cluster__Caller caller)
{
    caller.region = (char *)peer->here;
    caller.to_region = peer->config->name;
    g_autoptr(GBytes) encoded = message_encode(&caller);
    return g_base64_encode(g_bytes_get_data(encoded, NULL), g_bytes_get_size(encoded));
}

/* A node's certificate is from the same authority as its schedulers'. */
const Cluster__Caller *remote_region_read_caller(const SchedulerContext *context, RpcCall *call,
                                                 GError **error)
{
    if (!g_str_equal(rpc_peer_name(call), PKI_SCHEDULER_NAME)) {
        error_set(error, ERR_DENIED, "the certificate is not a scheduler's");
        return NULL;
    }
    gsize size = 0;
    g_autofree guchar *encoded = g_base64_decode(rpc_token(call), &size);
    const Cluster__Caller *caller =
        message_decode(rpc_arena(call), &cluster__caller__descriptor, encoded, size, error);
    if (caller && !g_str_equal(caller->to_region, context->config->region))
        error_set(error, ERR_UNAVAILABLE, "its address is that of region %s", context->config->region);
    else if (caller && !remote_regions_lookup(context, caller->region))
        error_set(error, ERR_UNAVAILABLE, "it does not have this one among its peers");
    return *error ? NULL : caller;
}

void *remote_region_call(RemoteRegion *peer, const char *method, const void *request, int64_t timeout_ms,
                         Arena *arena, GError **error)
{
    void *response = NULL;
    for (size_t left = peer->config->n_endpoints;
         !(response = rpc_call(peer->own, method, request, timeout_ms, arena, error)) &&
         error_is(*error, ERR_UNAVAILABLE) && --left;)
        g_clear_error(error);
    if (error_is(*error, ERR_TIMEOUT))
        error_recode(error, ERR_UNAVAILABLE);
    g_prefix_error(error, "region %s: ", remote_region_name(peer));
    return response;
}

RpcCall *remote_region_open(RemoteRegion *peer, const char *method, const void *request)
{
    return rpc_open(peer->own, method, request, 0);
}

RpcCall *remote_region_forward(RemoteRegion *peer, const Cluster__Caller *caller, const char *method,
                               const void *request, int64_t timeout_ms)
{
    g_autofree char *token = encode_caller(peer, *caller);
    return rpc_open_as(peer->api, token, method, request, timeout_ms);
}

gboolean remote_region_probe(RemoteRegion *peer, int64_t timeout_ms, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    return remote_region_call(peer, "Probe", &(Cluster__Empty)CLUSTER__EMPTY__INIT, timeout_ms, arena,
                              error) != NULL;
}

/* A link that drops packets would keep its calls until the keepalive gives up. */
static void keep_probing(void *arg)
{
    static Metric failures = { .type = METRIC_COUNTER,
                               .name = "torpor_region_probe_failures_total",
                               .help = "Probes that another region has not answered.",
                               .labels = { "region" } };
    RemoteRegion *peer = arg;
    do {
        g_autoptr(GError) error = NULL;
        int64_t deadline = deadline_in(PROBE_TIMEOUT_MS);
        gboolean is_silent = !remote_region_probe(peer, PROBE_TIMEOUT_MS, &error);
        if (is_silent && deadline_passed(deadline)) {
            rpc_channel_abort(peer->own, "it does not answer");
            rpc_channel_abort(peer->api, "it does not answer");
        }
        if (is_silent && !peer->is_silent)
            log_warning("%s", error->message);
        if (!is_silent && peer->is_silent) {
            log_info("region %s answers", remote_region_name(peer));
            rpc_channel_reconnect(peer->api);
        }
        peer->is_silent = is_silent;
        metric_add(&failures, is_silent, remote_region_name(peer));
    } while (coro_sleep(PROBE_EVERY_MS));
}

static gboolean connect_peer(const SchedulerContext *context, RemoteRegion *peer, RpcTls tls,
                             GString *authorities, GError **error)
{
    const Config__Peer *config = peer->config;
    g_autoptr(Arena) arena = arena_new();
    if (!name_check("region", config->name, error))
        return fail_in(error, "name: ");
    if (g_str_equal(config->name, peer->here) || remote_regions_lookup(context, config->name))
        return fail(error, ERR_INVALID, "name: there is already a region \"%s\"", config->name);
    if (!config->n_endpoints || !*config->ca_file)
        return fail(error, ERR_INVALID, "%s is missing", config->n_endpoints ? "ca_file" : "endpoints");
    g_autofree char *authority = file_read_text(config->ca_file, error);
    if (!authority || !(strstr(authority, "-----BEGIN CERTIFICATE") ||
                        fail(error, ERR_INVALID, "%s has no certificate", config->ca_file)))
        return fail_in(error, "ca_file: ");
    g_string_append_printf(authorities, "%s\n", authority);
    tls.ca = authority;
    RpcChannelOptions options = { .service = &cluster__peer__descriptor,
                                  .endpoints = config->endpoints,
                                  .endpoint_count = config->n_endpoints,
                                  .tls = &tls,
                                  .server_name = PKI_SCHEDULER_NAME,
                                  .token = arena_take(
                                      arena, encode_caller(peer, (Cluster__Caller)CLUSTER__CALLER__INIT)) };
    peer->own = rpc_channel_new(&options);
    options.service = &api__torpor__descriptor;
    peer->api = rpc_channel_new(&options);
    coro_spawn(keep_probing, peer);
    return TRUE;
}

gboolean remote_regions_start(SchedulerContext *context, const RpcTls *tls, GError **error)
{
    const Config__Scheduler *config = context->config;
    if (config->n_peers >= LIMIT_REGIONS)
        return fail(error, ERR_INVALID, "peers: there can be at most %d regions", LIMIT_REGIONS);
    if (config->n_peers && !*config->peer_listen)
        return fail(error, ERR_INVALID, "peers: without peer_listen, they cannot reach this region");
    RemoteRegions *peers = context->remote_regions =
        g_memdup2(&(RemoteRegions){ .list = g_new0(RemoteRegion, config->n_peers) }, sizeof *peers);
    g_autoptr(GString) authorities = g_string_new(NULL);
    for (; peers->count < config->n_peers; peers->count++) {
        RemoteRegion *peer = &peers->list[peers->count];
        *peer = (RemoteRegion){ .config = config->peers[peers->count], .here = config->region };
        if (!connect_peer(context, peer, *tls, authorities, error))
            return fail_in(error, "peers[%zu].", peers->count);
    }
    peers->authorities = g_strdup(authorities->str);
    return TRUE;
}

const char *remote_regions_authorities(const SchedulerContext *context)
{
    return context->remote_regions->authorities;
}

size_t remote_regions_count(const SchedulerContext *context)
{
    return context->remote_regions->count;
}

RemoteRegion *remote_regions_at(const SchedulerContext *context, size_t index)
{
    return &context->remote_regions->list[index];
}

RemoteRegion *remote_regions_lookup(const SchedulerContext *context, const char *name)
{
    for (size_t i = 0; i < remote_regions_count(context); i++)
        if (g_str_equal(remote_region_name(remote_regions_at(context, i)), name))
            return remote_regions_at(context, i);
    return NULL;
}

RemoteRegion *remote_regions_find(const SchedulerContext *context, const char *name, GError **error)
{
    RemoteRegion *peer = remote_regions_lookup(context, name);
    if (peer)
        return peer;
    g_autoptr(GString) others = g_string_new(NULL);
    for (size_t i = 0; i < remote_regions_count(context); i++)
        g_string_append_printf(others, "%s%s", i ? ", " : ", and the others are ",
                               remote_region_name(remote_regions_at(context, i)));
    if (name_check("region", name, error))
        error_set(error, ERR_NOT_FOUND, "there is no region \"%s\"; this one is \"%s\"%s", name,
                  context->config->region, others->str);
    return NULL;
}

const char *remote_region_name(const RemoteRegion *peer)
{
    return peer->config->name;
}

gboolean remote_region_is_silent(const RemoteRegion *peer)
{
    return peer->is_silent;
}

int64_t remote_region_timeout_ms(const RemoteRegion *peer)
{
    return peer->is_silent ? SILENT_TIMEOUT_MS : TIMEOUT_MS;
}
