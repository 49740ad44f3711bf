#include "scheduler/sweeper/sweeper.h"

#include "common/base/log.h"
#include "scheduler/audit/audit_log.h"
#include "scheduler/control/reconciler/allowances.h"
#include "scheduler/control/reconciler/reconcile.h"
#include "scheduler/control/reconciler/removals.h"
#include "scheduler/control/requests/runners.h"
#include "scheduler/etcd/prefix_watch.h"
#include "scheduler/mailbox/timers.h"
#include "scheduler/nodes/drain.h"
#include "scheduler/nodes/loss.h"
#include "scheduler/regions/arrival.h"
#include "scheduler/regions/departure.h"
#include "scheduler/rollout/rollout.h"
#include "scheduler/state/cluster/continuity.h"
#include "scheduler/state/cluster/fleet.h"
#include "scheduler/state/runners/lifecycle_log.h"
#include "scheduler/state/tenants/api_tokens.h"
#include "scheduler/storage/bundles.h"
#include "scheduler/storage/collect.h"
#include "scheduler/storage/image_gc.h"

#define ELECTION_LEASE_S 3
#define ELECTION_MS 1000
#define TICK_MS 250
#define HOUR_MS 3600000

typedef struct {
    SchedulerContext *context;
    int64_t lease;
    GHashTable *drains; /* The names of the nodes whose drains it drives. */
    Allowances *allowances;
    int64_t old_revision, departed_revision;
} Sweeper;

typedef struct {
    const char *name;
    /* A sweep sets `run`, or `run_with_state` if it remembers something between its runs. */
    gboolean (*run)(SchedulerContext *context, GError **error);
    gboolean (*run_with_state)(Sweeper *sweeper, GError **error);
    int64_t interval_ms;
    Sweeper *sweeper;
    Cond *prompt;       /* If set, its broadcast ends the interval. */
    const char *prefix; /* If set, there is nothing to do while that has no keys. */
} Sweep;

/* Renews this scheduler's lease, and claims the election key if that is free. */
static gboolean campaign(Sweeper *sweeper, gboolean *is_elected, GError **error)
{
    Etcd *etcd = sweeper->context->etcd;
    if (sweeper->lease && !etcd_lease_renew(etcd, sweeper->lease, error)) {
        if (error_is(*error, ERR_NOT_FOUND))
            sweeper->lease = 0;
        return FALSE;
    }
    *is_elected = sweeper->context->is_sweeper;
    if (*is_elected)
        return TRUE; /* The claim lasts as long as the lease. */
    if (!sweeper->lease && !(sweeper->lease = etcd_lease_grant(etcd, ELECTION_LEASE_S, error)))
        return FALSE;

    g_autoptr(Arena) arena = arena_new();
    Stored__Lease claim = STORED__LEASE__INIT;
    claim.version = FORMAT_VERSION;
    claim.holder =
        arena_printf(arena, "%s/%" PRIx64, sweeper->context->config->name, (uint64_t)sweeper->lease);
    const Stored__Lease *current = etcd_get(etcd, KEY_SWEEPER, &stored__lease__descriptor, arena, error);
    if (current || *error) {
        *is_elected = current && g_str_equal(current->holder, claim.holder);
        return !*error;
    }
    g_autoptr(Txn) txn = txn_new();
    txn_require(txn, KEY_SWEEPER, 0);
    txn_put(txn, KEY_SWEEPER, &claim, sweeper->lease);
    *is_elected = txn_commit(txn, etcd, error) != 0;
    return *is_elected;
}

static void keep_campaigning(void *arg)
{
    Sweeper *sweeper = arg;
    do {
        g_autoptr(GError) error = NULL;
        gboolean elected = FALSE;
        campaign(sweeper, &elected, &error);
        if (elected != sweeper->context->is_sweeper) {
            log_info("%s the sweeper%s%s", elected ? "now" : "no longer", error ? ": " : "",
                     error ? error->message : "");
            sweeper->context->sweeper_since = g_get_monotonic_time();
        }
        sweeper->context->is_sweeper = elected;
    } while (coro_sleep_to_beat(ELECTION_MS));
}

static gboolean drive_drains(Sweeper *sweeper, GError **error)
{
    drains_drive(sweeper->context, sweeper->drains);
    return TRUE;
}

static gboolean trim_lifecycle(SchedulerContext *context, GError **error)
{
    return lifecycle_log_trim(context->lifecycle_log, context->config->keep_lifecycle_events, error);
}

static gboolean drive_runners(SchedulerContext *context, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GArray) runners = fleet_list_needing_reconcile(context->fleet, arena);
    for (guint i = 0; i < runners->len; i++) {
        const ActiveRunner *runner = &g_array_index(runners, ActiveRunner, i);
        g_autoptr(RunnerHandle) handle =
            runner_open(context, runner->tenant, runner->name, SCOPE_ALL_RUNNERS);
        reconcile_soon(handle);
    }
    return TRUE;
}

static gboolean close_departed(Sweeper *sweeper, GError **error)
{
    return audit_log_close_departed(sweeper->context, &sweeper->departed_revision, error);
}

static gboolean update_allowances(Sweeper *sweeper, GError **error)
{
    return allowances_update(sweeper->allowances, error);
}

static gboolean fire_timers(SchedulerContext *context, GError **error)
{
    return timers_fire(context, TICK_MS, reconcile_if_due, error);
}

/* Keeps one interval of history, for watches and for lists in progress. */
static gboolean compact(Sweeper *sweeper, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    EtcdPage page;
    if (!etcd_read(sweeper->context->etcd, &(EtcdRange){ .from = KEY_SWEEPER }, 1, arena, &page, error))
        return FALSE;
    int64_t revision = sweeper->old_revision;
    sweeper->old_revision = page.revision;
    g_autoptr(GError) cause = NULL;
    return !revision || etcd_compact(sweeper->context->etcd, revision, &cause) ||
           error_is(cause, ERR_PRECONDITION) /* It has been compacted that far. */ || fail_with(error, cause);
}

/* Sweeps wake together, since waking costs an idle scheduler more than they do. */
static int64_t last_tick_within(int64_t interval_ms)
{
    int64_t deadline = deadline_in(MAX(interval_ms, TICK_MS));
    return deadline - deadline % (TICK_MS * 1000L);
}

static void keep_sweeping(void *arg)
{
    const Sweep *sweep = arg;
    SchedulerContext *context = sweep->sweeper->context;
    PrefixWatch *prefix_watch = sweep->prefix ? prefix_watch_start(context->etcd, sweep->prefix) : NULL;
    for (Cond never = { 0 };;) {
        cond_wait(sweep->prompt ? sweep->prompt : &never, last_tick_within(sweep->interval_ms));
        if (!context->is_sweeper || (prefix_watch && !prefix_watch_may_have_keys(prefix_watch)))
            continue;
        g_autoptr(GError) error = NULL;
        gboolean ok =
            sweep->run ? sweep->run(context, &error) : sweep->run_with_state(sweep->sweeper, &error);
        if (!ok && !error_is(error, ERR_ABORTED))
            log_warning("%s: %s", sweep->name, error->message);
    }
}

void sweeper_start(SchedulerContext *context)
{
    Sweeper *sweeper = g_new0(Sweeper, 1);
    sweeper->context = context;
    sweeper->drains = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    sweeper->allowances = allowances_follow(context);
    const Sweep sweeps[] = {
        { .name = "find lost nodes",
          .run = loss_find,
          .interval_ms = TICK_MS,
          .prompt = fleet_alarm(context->fleet) },
        { .name = "drive runners",
          .run = drive_runners,
          .interval_ms = 2000,
          .prompt = fleet_alarm(context->fleet) },
        { .name = "deliver removals", .run = removals_deliver, .interval_ms = 1000, .prefix = KEYS_REMOVALS },
        { .name = "note etcd's revision in the store", .run = continuity_record, .interval_ms = 30000 },
        { .name = "drive drains", .run_with_state = drive_drains, .interval_ms = TICK_MS },
        { .name = "forget removed nodes", .run = loss_forget, .interval_ms = 1000 },
        { .name = "trim lifecycle events", .run = trim_lifecycle, .interval_ms = 5000 },
        { .name = "archive logs",
          .run = log_archive_old_tails,
          .interval_ms = MAX((int64_t)context->config->seal_age_ms / 2, 500) },
        { .name = "archive audit events",
          .run = audit_log_archive,
          .interval_ms = CLAMP((int64_t)context->config->seal_age_ms / 2, 500, 5000) },
        { .name = "expire audit events",
          .run = audit_log_expire,
          .interval_ms = CLAMP((int64_t)context->config->audit_retention_ms / 4, 500, 600000) },
        { .name = "collect the last audit events of runners that left a node",
          .run_with_state = close_departed,
          .interval_ms = 3000,
          .prefix = KEYS_LEFT },
        { .name = "collect the garbage of deleted runners",
          .run = collect_urgent,
          .interval_ms = 2000,
          .prefix = KEYS_GC_URGENT },
        { .name = "collect garbage",
          .run = collect_pending,
          .interval_ms = (int64_t)context->config->gc_interval_ms },
        { .name = "collect code",
          .run = bundles_collect_all,
          .interval_ms = MIN((int64_t)context->config->code_retention_ms / 4, 3600000) },
        { .name = "collect images", .run = image_gc_collect_all, .interval_ms = HOUR_MS },
        { .name = "drive rollouts", .run = rollouts_drive, .interval_ms = 500, .prefix = KEYS_ROLLING },
        { .name = "apply changed rules and credentials",
          .run_with_state = update_allowances,
          .interval_ms = TICK_MS },
        { .name = "fire timers", .run = fire_timers, .interval_ms = TICK_MS, .prefix = KEYS_DUE },
        { .name = "expire runners", .run = runners_expire, .interval_ms = 1000, .prefix = KEYS_EXPIRY },
        { .name = "forget expired tokens", .run = api_tokens_collect, .interval_ms = HOUR_MS },
        { .name = "drive moves", .run = departures_drive, .interval_ms = TICK_MS, .prefix = KEYS_DEPARTURES },
        { .name = "tidy after moves",
          .run = arrivals_tidy,
          .interval_ms = remote_regions_count(context) ? 2000 : 10000 },
        { .name = "compact etcd", .run_with_state = compact, .interval_ms = 30000 },
    };
    coro_spawn(keep_campaigning, sweeper);
    for (size_t i = 0; i < G_N_ELEMENTS(sweeps); i++) {
        Sweep *sweep = g_memdup2(&sweeps[i], sizeof *sweep);
        sweep->sweeper = sweeper;
        coro_spawn(keep_sweeping, sweep);
    }
}
