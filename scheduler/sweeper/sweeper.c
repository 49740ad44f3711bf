#include "scheduler/sweeper/sweeper.h"

#include "common/base/log.h"
#include "scheduler/audit/audit_log.h"
#include "scheduler/control/reconciler/allowances.h"
#include "scheduler/control/reconciler/reconcile.h"
#include "scheduler/control/reconciler/removals.h"
#include "scheduler/control/requests/runners.h"
#include "scheduler/etcd/lookout.h"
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
    gboolean (*run)(Sweeper *sweeper, GError **error);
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
    } while (coro_sleep(ELECTION_MS));
}

static gboolean find_lost_nodes(Sweeper *sweeper, GError **error)
{
    return loss_find(sweeper->context, error);
}

static gboolean forget_nodes(Sweeper *sweeper, GError **error)
{
    return loss_forget(sweeper->context, error);
}

static gboolean drive_drains(Sweeper *sweeper, GError **error)
{
    drains_drive(sweeper->context, sweeper->drains);
    return TRUE;
}

static gboolean trim_lifecycle(Sweeper *sweeper, GError **error)
{
    return lifecycle_log_trim(sweeper->context->lifecycle_log,
                              sweeper->context->config->keep_lifecycle_events, error);
}

static gboolean drive_runners(Sweeper *sweeper, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GArray) runners = fleet_list_needing_reconcile(sweeper->context->fleet, arena);
    for (guint i = 0; i < runners->len; i++) {
        const ActiveRunner *runner = &g_array_index(runners, ActiveRunner, i);
        g_autoptr(RunnerHandle) handle =
            runner_open(sweeper->context, runner->tenant, runner->name, SCOPE_ALL_RUNNERS);
        reconcile_soon(handle);
    }
    return TRUE;
}

static gboolean deliver_removals(Sweeper *sweeper, GError **error)
{
    return removals_deliver(sweeper->context, error);
}

static gboolean record_revision(Sweeper *sweeper, GError **error)
{
    return continuity_record(sweeper->context, error);
}

static gboolean archive_logs(Sweeper *sweeper, GError **error)
{
    return log_archive_old_tails(sweeper->context, error);
}

static gboolean archive_audit(Sweeper *sweeper, GError **error)
{
    return audit_log_archive(sweeper->context, error);
}

static gboolean expire_audit(Sweeper *sweeper, GError **error)
{
    return audit_log_expire(sweeper->context, error);
}

static gboolean close_departed(Sweeper *sweeper, GError **error)
{
    return audit_log_close_departed(sweeper->context, &sweeper->departed_revision, error);
}

static gboolean sweep_urgent_garbage(Sweeper *sweeper, GError **error)
{
    return collect_urgent(sweeper->context, error);
}

static gboolean sweep_pending_garbage(Sweeper *sweeper, GError **error)
{
    return collect_pending(sweeper->context, error);
}

static gboolean collect_code(Sweeper *sweeper, GError **error)
{
    return bundles_collect_all(sweeper->context, error);
}

static gboolean collect_images(Sweeper *sweeper, GError **error)
{
    return image_gc_collect_all(sweeper->context, error);
}

static gboolean drive_rollouts(Sweeper *sweeper, GError **error)
{
    return rollouts_drive(sweeper->context, error);
}

static gboolean update_allowances(Sweeper *sweeper, GError **error)
{
    return allowances_update(sweeper->allowances, error);
}

static gboolean fire_timers(Sweeper *sweeper, GError **error)
{
    return timers_fire(sweeper->context, TICK_MS, reconcile_if_due, error);
}

static gboolean expire_runners(Sweeper *sweeper, GError **error)
{
    return runners_expire(sweeper->context, error);
}

static gboolean collect_tokens(Sweeper *sweeper, GError **error)
{
    return api_tokens_collect(sweeper->context, error);
}

static gboolean drive_moves(Sweeper *sweeper, GError **error)
{
    return departures_drive(sweeper->context, error);
}

static gboolean tidy_moves(Sweeper *sweeper, GError **error)
{
    return arrivals_tidy(sweeper->context, error);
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
    const SchedulerContext *context = sweep->sweeper->context;
    Lookout *lookout = sweep->prefix ? lookout_start(context->etcd, sweep->prefix) : NULL;
    for (Cond never = { 0 };;) {
        cond_wait(sweep->prompt ? sweep->prompt : &never, last_tick_within(sweep->interval_ms));
        g_autoptr(GError) error = NULL;
        if (context->is_sweeper && (!lookout || lookout_sees_keys(lookout)) &&
            !sweep->run(sweep->sweeper, &error) && !error_is(error, ERR_ABORTED))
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
          .run = find_lost_nodes,
          .interval_ms = TICK_MS,
          .prompt = fleet_alarm(context->fleet) },
        { .name = "drive runners",
          .run = drive_runners,
          .interval_ms = 2000,
          .prompt = fleet_alarm(context->fleet) },
        { .name = "deliver removals", .run = deliver_removals, .interval_ms = 1000, .prefix = KEYS_REMOVALS },
        { .name = "note etcd's revision in the store", .run = record_revision, .interval_ms = 30000 },
        { .name = "drive drains", .run = drive_drains, .interval_ms = TICK_MS },
        { .name = "forget removed nodes", .run = forget_nodes, .interval_ms = 1000 },
        { .name = "trim lifecycle events", .run = trim_lifecycle, .interval_ms = 5000 },
        { .name = "seal logs",
          .run = archive_logs,
          .interval_ms = MAX((int64_t)context->config->seal_age_ms / 2, 500) },
        { .name = "seal audit events",
          .run = archive_audit,
          .interval_ms = CLAMP((int64_t)context->config->seal_age_ms / 2, 500, 5000) },
        { .name = "expire audit events",
          .run = expire_audit,
          .interval_ms = CLAMP((int64_t)context->config->audit_retention_ms / 4, 500, 600000) },
        { .name = "hear nodes out", .run = close_departed, .interval_ms = 3000, .prefix = KEYS_LEFT },
        { .name = "empty the trash",
          .run = sweep_urgent_garbage,
          .interval_ms = 2000,
          .prefix = KEYS_GC_URGENT },
        { .name = "collect garbage",
          .run = sweep_pending_garbage,
          .interval_ms = (int64_t)context->config->gc_interval_ms },
        { .name = "collect code",
          .run = collect_code,
          .interval_ms = MIN((int64_t)context->config->code_retention_ms / 4, 3600000) },
        { .name = "collect images", .run = collect_images, .interval_ms = HOUR_MS },
        { .name = "drive rollouts", .run = drive_rollouts, .interval_ms = 500, .prefix = KEYS_ROLLING },
        { .name = "apply changed rules and credentials", .run = update_allowances, .interval_ms = TICK_MS },
        { .name = "fire timers", .run = fire_timers, .interval_ms = TICK_MS, .prefix = KEYS_DUE },
        { .name = "expire runners", .run = expire_runners, .interval_ms = 1000, .prefix = KEYS_EXPIRY },
        { .name = "forget expired tokens", .run = collect_tokens, .interval_ms = HOUR_MS },
        { .name = "drive moves", .run = drive_moves, .interval_ms = TICK_MS, .prefix = KEYS_DEPARTURES },
        { .name = "tidy after moves",
          .run = tidy_moves,
          .interval_ms = remote_regions_count(context) ? 2000 : 10000 },
        { .name = "compact etcd", .run = compact, .interval_ms = 30000 },
    };
    coro_spawn(keep_campaigning, sweeper);
    for (size_t i = 0; i < G_N_ELEMENTS(sweeps); i++) {
        Sweep *sweep = g_memdup2(&sweeps[i], sizeof *sweep);
        sweep->sweeper = sweeper;
        coro_spawn(keep_sweeping, sweep);
    }
}
