#include "scheduler/etcd/members.h"

#include "common/metrics/metrics.h"
#include "scheduler/etcd/watermark.h"

#define REQUEST_TIMEOUT_MS 5000
/* This is shorter, so that a member that hangs is abandoned before the leases expire. */
#define RENEWAL_TIMEOUT_MS 1500
/* The gRPC status with which etcd refuses a revision that it has compacted. */
#define OUT_OF_RANGE 11
/* etcd has no code for its NOSPACE alarm. Only this text distinguishes the alarm from other refusals. */
#define NO_SPACE_TEXT "database space exceeded"

static const struct {
    const ProtobufCServiceDescriptor *service;
    const char *name, *label;
} methods[] = {
    [METHOD_TXN] = { &etcd__kv__descriptor, "Txn", "kv/txn" },
    [METHOD_COMPACT] = { &etcd__kv__descriptor, "Compact", "kv/compaction" },
    [METHOD_GRANT] = { &etcd__lease__descriptor, "LeaseGrant", "lease/grant" },
    [METHOD_RENEW] = { &etcd__lease__descriptor, "LeaseKeepAlive", "lease/keepalive" },
    [METHOD_RANGE] = { &etcd__kv__descriptor, "Range", "kv/range" },
    [METHOD_DELETE] = { &etcd__kv__descriptor, "DeleteRange", "kv/deleterange" },
    [METHOD_STATUS] = { &etcd__maintenance__descriptor, "Status", "maintenance/status" },
    [METHOD_DEFRAGMENT] = { &etcd__maintenance__descriptor, "Defragment", "maintenance/defragment" },
    [METHOD_ALARM] = { &etcd__maintenance__descriptor, "Alarm", "maintenance/alarm" },
};

struct Members {
    EtcdTransport **transports; /* In the order of the config. */
    size_t count, current;
    Watermark watermark;
    gboolean reachable;
    uint64_t failures;
    Pressure pressure;
};

Members *members_new(const Config__Etcd *config)
{
    static const Config__Tls no_files = CONFIG__TLS__INIT;
    g_assert(config->n_endpoints);
    Members *members = g_new0(Members, 1);
    members->count = config->n_endpoints;
    members->transports = g_new(EtcdTransport *, members->count);
    for (size_t i = 0; i < members->count; i++)
        members->transports[i] =
            etcd_transport_new(config->endpoints[i], config->tls ? config->tls : &no_files);
    return members;
}

gboolean members_are_reachable(const Members *members)
{
    return members->reachable && !members->watermark.problem;
}

uint64_t members_failures(const Members *members)
{
    return members->failures;
}

size_t members_current(const Members *members)
{
    return members->current;
}

void members_avoid(Members *members, size_t index)
{
    if (members->current == index)
        members->current = index + 1 < members->count ? index + 1 : 0;
}

/* A watch on a member that hangs would stay silent, so the watches move to the next member too. */
static void fail_over(Members *members, size_t failed)
{
    members->failures++;
    if (members->current == failed && members->count > 1)
        etcd_transport_abort_watches(members->transports[failed], "the member has stopped answering");
    members_avoid(members, failed);
}

Pressure *members_pressure(Members *members)
{
    return &members->pressure;
}

/* A refusal that every member would give keeps its meaning. Any other error counts as an outage. */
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

void *members_call_one(Members *members, size_t index, Method method, const void *request, int64_t timeout_ms,
                       Arena *arena, GError **error)
{
    void *response = etcd_transport_call(members->transports[index], methods[method].service,
                                         methods[method].name, request, timeout_ms, arena, error);
    if (response)
        return response;
    if (strstr((*error)->message, NO_SPACE_TEXT))
        error_set_reason(error, REASON_ETCD_FULL);
    error_recode(error, meaning_of(*error));
    g_prefix_error(error, "etcd: ");
    return NULL;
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

static void call_each_until_answered(void *arg)
{
    static Metric times = { .type = METRIC_SECONDS,
                            .name = "torpor_etcd_request_seconds",
                            .help = "Requests to etcd.",
                            .labels = { "path" } };
    Call *call = arg;
    Members *members = call->members;
    int64_t timeout_ms =
        call->method == METHOD_RENEW && members->count > 1 ? RENEWAL_TIMEOUT_MS : REQUEST_TIMEOUT_MS;
    do {
        g_clear_error(call->error);
        size_t member = members->current;
        int64_t sent_at = g_get_monotonic_time();
        call->response = members_call_one(members, member, call->method, call->request, timeout_ms,
                                          call->arena, call->error);
        metric_add(&times, (double)(g_get_monotonic_time() - sent_at) / G_USEC_PER_SEC,
                   methods[call->method].label);
        members->reachable = !error_is_transient(*call->error);
        if (!members->reachable)
            fail_over(members, member);
    } while (++call->attempts < members->count && error_is_transient(*call->error));
}

void *members_send(Members *members, Method method, const void *request, gboolean *repeated, Arena *arena,
                   GError **error)
{
    GError *cause = NULL;
    Call call = { .members = members, .method = method, .request = request, .arena = arena, .error = &cause };
    /* The call runs in a coroutine of its own, so that it goes on if the caller is cancelled. */
    coro_join(coro_start(call_each_until_answered, &call));
    if (error_has_reason(cause, REASON_ETCD_FULL)) {
        error_recode(&cause, ERR_UNAVAILABLE);
        members->pressure.is_refusing = TRUE;
        cond_broadcast(&members->pressure.changed);
    }
    if (cause)
        g_propagate_error(error, cause);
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

EtcdWatch *members_watch(Members *members, const Etcd__WatchRequest *request, int64_t timeout_ms,
                         GError **error)
{
    /* A new watch may mean that etcd has restarted with another quota, so its space is measured again. */
    cond_broadcast(&members->pressure.changed);
    return etcd_transport_watch(members->transports[members->current], request, timeout_ms, error);
}
