#include "scheduler/state/tenants/write_rate.h"

#include "common/metrics/metrics.h"
#include "proto/limits.h"
#include "scheduler/etcd/upkeep.h"
#include "scheduler/state/tenants/counters.h"

#define LEAST_BYTES_PER_SECOND (512.0 * KIB)
#define PAYLOAD_RATE_DIVISOR 8
#define LONGEST_WAIT_MS 5000
#define LONGEST_NEEDED_WAIT_MS 500

/* With etcd's default quota, that is 16 MiB. It is far less while the history is about to fill etcd. */
static double bytes_per_second(const EtcdSpace *etcd)
{
    double usual = MAX((double)etcd->quota_bytes / 128, LEAST_BYTES_PER_SECOND);
    return etcd->used_bytes < etcd->quota_bytes / 16 * 13 ? usual : usual / 8;
}

static double burst_bytes(const EtcdSpace *etcd)
{
    return (double)etcd->quota_bytes / 32;
}

static void leak(LeakyBucket *bucket, double per_second)
{
    int64_t now = g_get_monotonic_time();
    bucket->bytes = MAX(bucket->bytes - per_second * (double)(now - bucket->leaked_at) / G_USEC_PER_SEC, 0);
    bucket->leaked_at = now;
}

int64_t write_rate_wait_ms(const SchedulerContext *context, const char *tenant)
{
    EtcdSpace etcd = upkeep_space(context->upkeep);
    LeakyBucket *bucket = &tenant_counters_of(context, tenant)->writes;
    leak(bucket, bytes_per_second(&etcd));
    return (int64_t)(1000 * (bucket->bytes - burst_bytes(&etcd)) / bytes_per_second(&etcd));
}

gboolean write_rate_take(const SchedulerContext *context, const char *tenant, size_t bytes, WriteKind kind,
                         GError **error)
{
    static Metric waited = { .type = METRIC_COUNTER,
                             .name = "torpor_etcd_throttled_seconds_total",
                             .help = "How long writes have waited because their tenant writes too fast." };
    EtcdSpace etcd = upkeep_space(context->upkeep);
    LeakyBucket *bucket = &tenant_counters_of(context, tenant)->writes;
    int64_t wait_ms = write_rate_wait_ms(context, tenant);
    if (wait_ms > LONGEST_WAIT_MS && kind == WRITE_ORDINARY)
        return fail(error, ERR_EXHAUSTED,
                    "tenant %s is past its limit of %.1f MiB of writes to etcd a second", tenant,
                    bytes_per_second(&etcd) / MIB);
    if (wait_ms <= LONGEST_WAIT_MS)
        bucket->bytes += (double)bytes;
    if (wait_ms <= 0 || kind == WRITE_PROMPT)
        return TRUE;
    wait_ms = kind == WRITE_NEEDED ? MIN(wait_ms, LONGEST_NEEDED_WAIT_MS) : wait_ms;
    metric_add(&waited, (double)wait_ms / 1000);
    if (coro_sleep(wait_ms) || kind == WRITE_NEEDED)
        return TRUE;
    bucket->bytes -= (double)bytes;
    return coro_check(error);
}

gboolean write_rate_has_payload_room(const SchedulerContext *context, const char *tenant, size_t bytes)
{
    EtcdSpace etcd = upkeep_space(context->upkeep);
    LeakyBucket *bucket = &tenant_counters_of(context, tenant)->payloads;
    leak(bucket, bytes_per_second(&etcd) / PAYLOAD_RATE_DIVISOR);
    return bucket->bytes + (double)bytes <= burst_bytes(&etcd);
}

void write_rate_count_payload(const SchedulerContext *context, const char *tenant, size_t bytes)
{
    tenant_counters_of(context, tenant)->payloads.bytes += (double)bytes;
}
