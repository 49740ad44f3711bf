#include "scheduler/etcd/members.h"

#include "common/metrics/metrics.h"
#include "proto/limits.h"
#include "scheduler/etcd/watermark.h"

#define REQUEST_TIMEOUT_MS 5000
/* So that a member which hangs is left before the leases run out. */
#define RENEWAL_TIMEOUT_MS 1500
#define RESPONSE_LIMIT_BYTES (128 * MIB)
#define OUT_OF_RANGE 11
/* Only this text tells the alarm from other refusals with the same code. */
#define NO_SPACE "database space exceeded"

/* Each has a connection of its own, so that a large read holds up no watch and no renewal. */
typedef enum {
    SERVICE_KV,
    SERVICE_LEASE,
    SERVICE_WATCH,
    SERVICE_MAINTENANCE,
    SERVICE_COUNT,
} Service;

static const RpcService *const services[] = { &etcd__kv__descriptor, &etcd__lease__descriptor,
                                              &etcd__watch__descriptor, &etcd__maintenance__descriptor };

static const struct {
    Service service;
    const char *name, *label;
} methods[] = {
    [METHOD_TXN] = { SERVICE_KV, "Txn", "kv/txn" },
    [METHOD_COMPACT] = { SERVICE_KV, "Compact", "kv/compaction" },
    [METHOD_GRANT] = { SERVICE_LEASE, "LeaseGrant", "lease/grant" },
    [METHOD_RENEW] = { SERVICE_LEASE, "LeaseKeepAlive", "lease/keepalive" },
    [METHOD_RANGE] = { SERVICE_KV, "Range", "kv/range" },
    [METHOD_DELETE] = { SERVICE_KV, "DeleteRange", "kv/deleterange" },
    [METHOD_STATUS] = { SERVICE_MAINTENANCE, "Status", "maintenance/status" },
    [METHOD_DEFRAGMENT] = { SERVICE_MAINTENANCE, "Defragment", "maintenance/defragment" },
    [METHOD_ALARM] = { SERVICE_MAINTENANCE, "Alarm", "maintenance/alarm" },
};

typedef struct {
    char *address;
    gboolean has_tls;
    RpcChannel *channels[SERVICE_COUNT]; /* Each is NULL until it is needed. */
} Member;

struct Members {
    const Config__Tls *tls;
    Member *list, *current;
    size_t count;
    Watermark watermark;
    gboolean reachable;
    uint64_t failures;
    Pressure pressure;
};

static Member member_at(const char *endpoint)
{
    g_autofree char *host = NULL;
    int port = 0;
    if (!strstr(endpoint, "://") ||
        !g_uri_split_network(endpoint, G_URI_FLAGS_SCHEME_NORMALIZE, NULL, &host, &port, NULL))
        return (Member){ g_strdup(endpoint) };
    return (Member){ g_strdup_printf(strchr(host, ':') ? "[%s]:%d" : "%s:%d", host, port),
                     g_str_has_prefix(endpoint, "https:") };
}

Members *members_new(const Config__Etcd *config)
{
    static const Config__Tls no_files = CONFIG__TLS__INIT;
    g_assert(config->n_endpoints);
    Member *list = g_new0(Member, config->n_endpoints);
    for (size_t i = 0; i < config->n_endpoints; i++)
        list[i] = member_at(config->endpoints[i]);
    return g_memdup2(&(Members){ config->tls ? config->tls : &no_files, list, list, config->n_endpoints },
                     sizeof(Members));
}

gboolean members_are_reachable(const Members *members)
{
    return members->reachable && !members->watermark.problem;
}

uint64_t members_failures(const Members *members)
{
    return members->failures;
}

/* The files are read for each new channel, so a certificate that has been replaced needs no restart. */
static RpcChannel *channel_to(const Members *members, Member *member, Service service, GError **error)
{
    if (member->channels[service])
        return member->channels[service];
    g_autoptr(Arena) arena = arena_new();
    RpcTls tls;
    if (member->has_tls && !rpc_tls_load(&tls, arena, members->tls->ca_file, members->tls->cert_file,
                                         members->tls->key_file, error)) {
        error_recode(error, ERR_UNAVAILABLE);
        return NULL;
    }
    return member->channels[service] = rpc_channel_new(
               &(RpcChannelOptions){ services[service], &member->address, 1, member->has_tls ? &tls : NULL,
                                     .limit_bytes = RESPONSE_LIMIT_BYTES });
}

static gboolean is_resolving(const Member *member, Service service)
{
    return member->channels[service] && rpc_channel_is_resolving(member->channels[service]);
}

/* Later calls connect afresh, and do not wait out gRPC's back-off. If the call has only waited for a name
 * lookup, the connections stay, since each new one would wait as long. */
static void give_up_on(Members *members, Member *member, Service failed)
{
    members->failures++;
    if (members->current == member && members->count > 1) {
        members->current = &members->list[(member - members->list + 1) % members->count];
        if (member->channels[SERVICE_WATCH])
            rpc_channel_abort(member->channels[SERVICE_WATCH], "it does not answer");
    }
    if (is_resolving(member, failed))
        return;
    for (Service service = 0; service < SERVICE_COUNT; service++)
        if (!is_resolving(member, service))
            g_clear_pointer(&member->channels[service], rpc_channel_free);
}

size_t members_current(const Members *members)
{
    return members->current - members->list;
}

void members_avoid(Members *members, size_t index)
{
    if (members_current(members) == index)
        members->current = &members->list[(index + 1) % members->count];
}

Pressure *members_pressure(Members *members)
{
    return &members->pressure;
}

gboolean members_lack_space(const GError *error)
{
    return error && strstr(error->message, NO_SPACE);
}

/* What another member would answer too keeps its meaning; all else counts as an outage. */
static ErrorCode meaning_of(const GError *refusal)
{
    switch (refusal->code) {
    case OUT_OF_RANGE:
        return ERR_PRECONDITION;
    case ERR_INVALID:
        return ERR_INTERNAL;
    case ERR_EXHAUSTED:
        return ERR_EXHAUSTED;
    default:
        return ERR_UNAVAILABLE;
    }
}

typedef struct {
    Members *members;
    Method method;
    const void *request;
    Arena *arena;
    GError **error;
    void *response;
    size_t attempts;
} Call;

static void *call_once(const Call *call, Member *member, GError **error)
{
    static Metric times = { METRIC_SECONDS, "torpor_etcd_request_seconds", "Requests to etcd.", { "path" } };
    Service service = methods[call->method].service;
    RpcChannel *channel = channel_to(call->members, member, service, error);
    if (!channel)
        return NULL;
    gboolean is_urgent = call->method == METHOD_RENEW && call->members->count > 1;
    int64_t sent_at = g_get_monotonic_time();
    void *response = rpc_call(channel, methods[call->method].name, call->request,
                              is_urgent ? RENEWAL_TIMEOUT_MS : REQUEST_TIMEOUT_MS, call->arena, error);
    metric_add(&times, (double)(g_get_monotonic_time() - sent_at) / G_USEC_PER_SEC,
               methods[call->method].label);
    if (!response)
        error_recode(error, meaning_of(*error));
    return response;
}

static void call_in_turn(void *arg)
{
    Call *call = arg;
    Members *members = call->members;
    g_autoptr(GError) cause = NULL;
    do {
        g_clear_error(&cause);
        Member *member = members->current;
        call->response = call_once(call, member, &cause);
        members->reachable = !error_is_transient(cause);
        if (!members->reachable)
            give_up_on(members, member, methods[call->method].service);
    } while (++call->attempts < members->count && error_is_transient(cause));
    if (members_lack_space(cause)) {
        error_recode(&cause, ERR_UNAVAILABLE);
        members->pressure.is_refusing = TRUE;
        cond_broadcast(&members->pressure.changed);
    }
    if (cause)
        g_propagate_prefixed_error(call->error, g_steal_pointer(&cause), "etcd: ");
}

void *members_send(Members *members, Method method, const void *request, gboolean *repeated, Arena *arena,
                   GError **error)
{
    Call call = { members, method, request, arena, error };
    coro_join(coro_start(call_in_turn, &call));
    if (repeated)
        *repeated = call.attempts > 1;
    return call.response;
}

static const Etcd__Header *header_of(Method method, const void *response)
{
    return method == METHOD_TXN     ? ((const Etcd__TxnResponse *)response)->header
           : method == METHOD_RANGE ? ((const Etcd__Page *)response)->header
                                    : NULL;
}

void *members_call(Members *members, Method method, const void *request, gboolean *repeated, Arena *arena,
                   GError **error)
{
    Watermark *watermark = &members->watermark;
    if (watermark->problem && !watermark_check(watermark, members, error))
        return NULL;
    int64_t expected = watermark->highest;
    void *response = members_send(members, method, request, repeated, arena, error);
    const Etcd__Header *header = response ? header_of(method, response) : NULL;
    return !header || watermark_note(watermark, expected, header->revision, error) ? response : NULL;
}

int64_t etcd_highest_revision(const Etcd *etcd)
{
    return etcd->members->watermark.highest;
}

gboolean etcd_expect_revision(Etcd *etcd, int64_t revision, GError **error)
{
    etcd->members->watermark.highest = MAX(etcd->members->watermark.highest, revision);
    return watermark_check(&etcd->members->watermark, etcd->members, error);
}

void *members_call_one(Members *members, size_t index, Method method, const void *request, int64_t timeout_ms,
                       Arena *arena, GError **error)
{
    Member *member = &members->list[index];
    RpcChannel *channel = channel_to(members, member, methods[method].service, error);
    void *response =
        channel ? rpc_call(channel, methods[method].name, request, timeout_ms, arena, error) : NULL;
    if (!response) {
        error_recode(error, meaning_of(*error));
        g_prefix_error(error, "etcd at %s: ", member->address);
    }
    return response;
}

RpcCall *members_watch(Members *members, const Etcd__WatchRequest *request, int64_t timeout_ms,
                       GError **error)
{
    cond_broadcast(&members->pressure.changed); /* A watch begins anew after a restart of etcd. */
    RpcChannel *channel = channel_to(members, members->current, SERVICE_WATCH, error);
    return channel ? rpc_open(channel, "Watch", request, timeout_ms) : NULL;
}
