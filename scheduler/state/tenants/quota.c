/* Each create, and each placement, puts a counter key of the tenant, and etcd counts those puts. A check
 * reads that count, and works out how many more runners would fit beside its own. Its transaction then
 * requires that no more than so many have been counted since. So schedulers conflict only when the limit is
 * close. */
#include "scheduler/state/tenants/quota.h"

#include "scheduler/state/cluster/fleet.h"
#include "scheduler/state/tenants/access.h"
#include "scheduler/state/tenants/counters.h"
#include "scheduler/state/tenants/space.h"
#include "scheduler/state/tenants/write_rate.h"

/* With room for fewer runners than this, a limit is close. */
#define AMPLE_RUNNERS 64
/* The size of the largest runner is lowered no sooner than this, so runners of two sizes cannot swap it
 * forever. */
#define LARGEST_LIFE_US (10L * G_USEC_PER_SEC)
#define NO_LIMIT UINT64_MAX

static const Api__Quota *quota_of(const SchedulerContext *context, const char *tenant)
{
    static const Api__Quota none = API__QUOTA__INIT;
    const Api__Quota *quota = access_tenant(context->access, tenant)->quota;
    return quota ? quota : &none;
}

static char *quota_key(const RunnerChange *change, const char *name)
{
    return key_named(change->arena, KEYS_QUOTAS, change->runner.tenant, name);
}

static void put_counter(RunnerChange *change, const char *key)
{
    Stored__IndexEntry record = STORED__INDEX_ENTRY__INIT;
    record.version = FORMAT_VERSION;
    record.tenant = change->runner.tenant;
    record.name = change->runner.name;
    txn_put(change->txn, key, &record, 0);
}

static int64_t count_of(const EtcdPage *counter)
{
    return counter->count ? counter->pairs->writes : 0;
}

/* ---- All runners */

gboolean quota_check_create(RunnerChange *change, GError **error)
{
    const char *tenant = change->runner.tenant;
    if (!space_check(change->context, tenant, SPACE_FOR_WORK, error))
        return FALSE;
    const Api__Quota *quota = quota_of(change->context, tenant);
    if (!quota->runners_limit_case)
        return TRUE;
    uint32_t limit = quota->runners;
    const char *folder = key_named(change->arena, KEYS_RUNNERS, tenant, "");
    const char *counter = quota_key(change, "births");
    EtcdRange ranges[] = { { .from = folder, .to = etcd_prefix_end(change->arena, folder), .limit = 1 },
                           { .from = counter } };
    EtcdPage pages[2];
    if (!etcd_read(change->context->etcd, ranges, 2, change->arena, pages, error))
        return FALSE;
    if (pages[0].total >= limit)
        return fail(error, ERR_EXHAUSTED, "tenant %s has its quota of %u runners%s", tenant, limit,
                    limit ? "; delete one" : "");
    int64_t spare = (int64_t)(limit - pages[0].total - 1);
    tenant_counters_of(change->context, tenant)->has_ample_creates = spare >= AMPLE_RUNNERS;
    txn_require_writes_at_most(change->txn, counter, count_of(&pages[1]) + spare);
    put_counter(change, counter);
    return TRUE;
}

/* ---- Awake runners */

static Load read_limit(const Api__LoadLimit *limit)
{
    Api__Load given = API__LOAD__INIT;
    given.cpu = limit->cpu;
    return (Load){ .of = {
                       [LOAD_RUNNERS] = limit->runners_limit_case ? limit->runners : NO_LIMIT,
                       [LOAD_CPU] = limit->cpu_limit_case ? load_read(&given).of[LOAD_CPU] : NO_LIMIT,
                       [LOAD_MEMORY] = limit->memory_limit_case ? limit->memory_bytes : NO_LIMIT,
                       [LOAD_DISK] = limit->disk_limit_case ? limit->disk_bytes : NO_LIMIT,
                   } };
}

/* The tenant's load with this runner. The cache may still have the runner where it was before. */
static Load load_with(const RunnerChange *change)
{
    const Stored__Runner *runner = &change->runner;
    Load load = fleet_tenant_load(change->context->fleet, runner->tenant);
    const ActiveRunner *former = fleet_find_active(change->context->fleet, runner->tenant, runner->name);
    if (former && *former->node)
        load = load_minus(load, former->load);
    return load_plus(load, load_of(runner->spec->resources));
}

static gboolean check_load(Load load, Load limit, Arena *arena, GError **error)
{
    unsigned excess = 0;
    for (LoadKind kind = 0; kind < LOAD_KINDS; kind++)
        excess |= load.of[kind] > limit.of[kind] ? 1U << kind : 0;
    return !excess ||
           fail_because(error, ERR_EXHAUSTED, REASON_WAKE_QUOTA,
                        "its tenant is at its quota of %s among awake runners; hibernate or delete one",
                        load_name_kinds(excess, arena));
}

/* How many runners of that size fit beside the load. */
static int64_t count_spare(Load load, Load limit, Load size)
{
    uint64_t spare = UINT32_MAX;
    for (LoadKind kind = 0; kind < LOAD_KINDS; kind++)
        spare = MIN(spare, (limit.of[kind] - load.of[kind]) / MAX(size.of[kind], 1));
    return (int64_t)spare;
}

static Load larger_of(Load a, Load b)
{
    for (LoadKind kind = 0; kind < LOAD_KINDS; kind++)
        a.of[kind] = MAX(a.of[kind], b.of[kind]);
    return a;
}

typedef struct {
    int64_t placements;
    /* No runner that is placed while this record stands is larger. */
    Load largest;
    int64_t largest_revision, largest_time_us;
} Tally;

/* On return, this scheduler's cache of the fleet has every placement that the tally counts. */
static gboolean read_tally(const RunnerChange *change, Tally *tally, GError **error)
{
    EtcdRange ranges[] = { { .from = quota_key(change, "placements") },
                           { .from = quota_key(change, "largest") } };
    EtcdPage pages[2];
    if (!etcd_read(change->context->etcd, ranges, 2, change->arena, pages, error))
        return FALSE;
    *tally = (Tally){ .placements = count_of(&pages[0]) };
    if (pages[1].count) {
        const Stored__LargestRunner *record =
            etcd_decode(pages[1].pairs, &stored__largest_runner__descriptor, change->arena, error);
        if (!record)
            return FALSE;
        tally->largest = load_read(record->load);
        tally->largest_revision = pages[1].pairs->revision;
        tally->largest_time_us = record->time_us;
    }
    return !pages[0].count || fleet_catch_up_runners(change->context->fleet, pages[0].pairs->revision) ||
           fail(error, ERR_UNAVAILABLE,
                "this scheduler lags behind etcd, so it cannot check the tenant's quota");
}

/* Losing to another such write is no failure: the caller reads the tally again in either case. */
static gboolean write_largest(const RunnerChange *change, const Tally *tally, Load largest, GError **error)
{
    g_autoptr(Txn) txn = txn_new();
    g_autoptr(GError) cause = NULL;
    Stored__LargestRunner record = STORED__LARGEST_RUNNER__INIT;
    record.version = FORMAT_VERSION;
    record.load = load_describe(largest, change->arena);
    record.time_us = g_get_real_time();
    txn_require(txn, quota_key(change, "largest"), tally->largest_revision);
    txn_put(txn, quota_key(change, "largest"), &record, 0);
    return txn_commit(txn, change->context->etcd, &cause) || error_is(cause, ERR_ABORTED) ||
           fail_with(error, cause);
}

static gboolean check_awake_limit(RunnerChange *change, Load limit, GError **error)
{
    Load own = load_of(change->runner.spec->resources);
    for (Tally tally; read_tally(change, &tally, error);) {
        Load load = load_with(change);
        if (!check_load(load, limit, change->arena, error))
            return FALSE;
        int64_t spare = count_spare(load, limit, tally.largest);
        gboolean is_outdated =
            spare < AMPLE_RUNNERS && g_get_real_time() - tally.largest_time_us > LARGEST_LIFE_US;
        Load largest = is_outdated ? own : larger_of(own, tally.largest);
        if (memcmp(&largest, &tally.largest, sizeof largest) == 0) {
            tenant_counters_of(change->context, change->runner.tenant)->has_ample_placements =
                spare >= AMPLE_RUNNERS;
            txn_require(change->txn, quota_key(change, "largest"), tally.largest_revision);
            txn_require_writes_at_most(change->txn, quota_key(change, "placements"),
                                       tally.placements + spare);
            return TRUE;
        }
        if (!write_largest(change, &tally, largest, error))
            return FALSE;
    }
    return FALSE;
}

/* A runner with pending inputs is woken however full etcd is, since handling them makes room. */
gboolean quota_check_waking(RunnerChange *change, GError **error)
{
    const char *tenant = change->runner.tenant;
    if (!mailbox_pending(&change->mailbox) && !space_has_room(change->context, tenant, SPACE_FOR_WAKING))
        return fail_because(error, ERR_EXHAUSTED, REASON_WAKE_QUOTA,
                            "its tenant is at its quota of room in etcd; delete runners or snapshots");
    const Api__LoadLimit *limit = quota_of(change->context, tenant)->awake;
    return !limit || check_awake_limit(change, read_limit(limit), error);
}

static gboolean is_close_to_limit(const SchedulerContext *context, const char *tenant)
{
    const Api__Quota *quota = quota_of(context, tenant);
    const TenantCounters *counters = tenant_counters_of(context, tenant);
    return (quota->runners_limit_case && !counters->has_ample_creates) ||
           (quota->awake && !counters->has_ample_placements);
}

/* The first create finds out how close the limit is, for all that have waited behind it. */
Held *quota_lock_creates(const SchedulerContext *context, const char *tenant)
{
    if (!is_close_to_limit(context, tenant))
        return NULL;
    g_autoptr(Held) turn = lock_take(&tenant_counters_of(context, tenant)->create_lock);
    return is_close_to_limit(context, tenant) ? g_steal_pointer(&turn) : NULL;
}

/* ---- Every change */

static WriteKind kind_of(const RunnerChange *change)
{
    const RunnerView *before = change->before;
    if (!before->runner)
        return WRITE_ORDINARY;
    const Stored__Runner *runner = &change->runner;
    const Stored__Mailbox *mailbox = &change->mailbox;
    gboolean makes_room = change->remove || runner->state == STATE_DELETING ||
                          mailbox->archived_seq > before->mailbox->archived_seq;
    gboolean fires_timer = mailbox->due_us != before->mailbox->due_us &&
                           mailbox->last_timer_id == before->mailbox->last_timer_id;
    if (makes_room || fires_timer)
        return WRITE_PROMPT;
    gboolean is_transition = runner->state != before->runner->state ||
                             runner->epoch != before->runner->epoch ||
                             runner->last_swap != before->runner->last_swap;
    return is_transition ? WRITE_NEEDED : WRITE_ORDINARY;
}

/* A placement is counted only here, since a change may pass the check and then find no node. */
gboolean quota_charge(RunnerChange *change, GError **error)
{
    const Stored__Runner *before = change->before->runner;
    gboolean is_placement = !change->remove && *change->runner.node && !(before && *before->node);
    if (is_placement && txn_has_condition_on(change->txn, quota_key(change, "placements")))
        put_counter(change, quota_key(change, "placements"));
    return write_rate_take(change->context, change->runner.tenant, txn_bytes(change->txn), kind_of(change),
                           error);
}
