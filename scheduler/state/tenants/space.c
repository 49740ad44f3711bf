#include "scheduler/state/tenants/space.h"

#include "common/base/log.h"
#include "common/metrics/metrics.h"
#include "proto/limits.h"
#include "scheduler/etcd/upkeep.h"
#include "scheduler/state/tenants/census.h"

#define SHORT_TAIL_BYTES (64 * KIB)
#define CENSUS_LIFE_MS 60000
/* After a census, this scheduler lets etcd rest for so many times as long as that took. */
#define CENSUS_REST_FACTOR 9
#define SHORTEST_CENSUS_REST_MS 250

/* Times the free room. With 4, a tenant alone stops at three fifths of the quota. */
static const int64_t share_factors[] = {
    [SPACE_FOR_WORK] = 4, [SPACE_FOR_SETTINGS] = 8, [SPACE_FOR_WAKING] = 16
};

struct Space {
    Census *census; /* Or NULL. */
    int64_t counted_record_bytes, census_expires_at;
    gboolean is_counting;
};

Space *space_new(void)
{
    return g_new0(Space, 1);
}

static void count_holdings(void *arg)
{
    const SchedulerContext *context = arg;
    Space *space = context->space;
    g_autoptr(GError) error = NULL;
    int64_t began_at = g_get_monotonic_time(), record_bytes = upkeep_space(context->upkeep).record_bytes;
    Census *census = census_take(context->etcd, record_bytes, &error);
    if (census) {
        g_clear_pointer(&space->census, census_free);
        space->census = census;
        space->counted_record_bytes = record_bytes;
        space->census_expires_at = deadline_in(CENSUS_LIFE_MS);
    } else {
        log_warning("count what the tenants hold in etcd: %s", error->message);
    }
    int64_t took_ms = (g_get_monotonic_time() - began_at) / 1000;
    coro_sleep(CLAMP(CENSUS_REST_FACTOR * took_ms, SHORTEST_CENSUS_REST_MS, CENSUS_LIFE_MS));
    space->is_counting = FALSE;
}

static int64_t held_bytes(const SchedulerContext *context, const char *tenant, const EtcdSpace *etcd)
{
    Space *space = context->space;
    gboolean is_stale = deadline_passed(space->census_expires_at) ||
                        ABS(etcd->record_bytes - space->counted_record_bytes) >= etcd->quota_bytes / 128;
    if (is_stale && !space->is_counting) {
        space->is_counting = TRUE;
        coro_spawn(count_holdings, (void *)context);
    }
    return space->census ? census_tenant_bytes(space->census, tenant) : 0;
}

/* Records may take three quarters of the quota. The next eighth is for small tenants alone, and the last is
 * for history and for the writes that nobody is refused. */
static int64_t share_bytes(const EtcdSpace *etcd, SpaceUse use)
{
    int64_t eighth = etcd->quota_bytes / 8;
    int64_t small_bytes = etcd->record_bytes < 7 * eighth ? etcd->quota_bytes / 64 : 0;
    return MAX(share_factors[use] * (6 * eighth - etcd->record_bytes), small_bytes);
}

gboolean space_has_room(const SchedulerContext *context, const char *tenant, SpaceUse use)
{
    EtcdSpace etcd = upkeep_space(context->upkeep);
    if (etcd.record_bytes < etcd.quota_bytes / 2 ||
        held_bytes(context, tenant, &etcd) < share_bytes(&etcd, use))
        return TRUE;
    upkeep_hurry(context->upkeep);
    return FALSE;
}

gboolean space_check(const SchedulerContext *context, const char *tenant, SpaceUse use, GError **error)
{
    static Metric refusals = { .type = METRIC_COUNTER,
                               .name = "torpor_etcd_refusals_total",
                               .help =
                                   "Writes that were refused because their tenant has its share of etcd." };
    EtcdSpace etcd = upkeep_space(context->upkeep);
    if (etcd.record_bytes < etcd.quota_bytes / 2)
        return TRUE;
    int64_t held = held_bytes(context, tenant, &etcd), share = share_bytes(&etcd, use);
    if (held < share)
        return TRUE;
    upkeep_hurry(context->upkeep);
    metric_add(&refusals, 1);
    return fail(
        error, ERR_EXHAUSTED,
        "tenant %s has its share of the region's etcd: it holds about %.1f MiB, and its share is now %.1f "
        "MiB; cancel inputs, or delete runners, snapshots, templates or secrets",
        tenant, (double)held / MIB, (double)share / MIB);
}

uint64_t space_tail_limit(const SchedulerContext *context, const char *tenant, uint64_t usual_bytes)
{
    return space_has_room(context, tenant, SPACE_FOR_WORK) ? usual_bytes : SHORT_TAIL_BYTES;
}

/* These keys have the runner's id, so a request that arrives late cannot hit another runner of that name. */
static gboolean remove_mailbox_keys(const SchedulerContext *context, const Stored__Runner *runner,
                                    GError **error)
{
    static const char *const prefixes[] = { KEYS_RECEIPTS, KEYS_INPUTS, KEYS_TIMERS, KEYS_BATCHES };
    g_autoptr(Arena) arena = arena_new();
    for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++)
        if (!etcd_delete_prefix(context->etcd, key_folder(arena, prefixes[i], runner), error))
            return FALSE;
    return TRUE;
}

gboolean space_prepare_deletion(const SchedulerContext *context, const Stored__Runner *runner, GError **error)
{
    if (upkeep_await_space(context->upkeep))
        return TRUE;
    if (!upkeep_is_stuck_full(context->upkeep))
        return fail(error, ERR_UNAVAILABLE, "etcd is at its quota, and is being defragmented");
    EtcdSpace etcd = upkeep_space(context->upkeep);
    g_autoptr(Census) census = census_take(context->etcd, etcd.record_bytes, error);
    if (!census || !coro_check(error))
        return FALSE;
    if (census_total_bytes(census) < etcd.quota_bytes / 4)
        return fail(
            error, ERR_UNAVAILABLE,
            "etcd is full of keys that are not Torpor's; delete those, or raise its quota-backend-bytes");
    if (!remove_mailbox_keys(context, runner, error))
        return FALSE;
    upkeep_try_again(context->upkeep);
    return upkeep_await_space(context->upkeep) ||
           fail(error, ERR_EXHAUSTED,
                "the inputs, timers and recent log of runner \"%s\" are deleted, but etcd is still too full "
                "to "
                "delete the rest; delete more runners, and then this one again",
                runner->name);
}
