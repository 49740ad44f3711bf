#include "scheduler/server/sweeper.h"

#include "common/base/log.h"
#include "scheduler/audit/trail.h"
#include "scheduler/control/allowances.h"
#include "scheduler/control/reconcile.h"
#include "scheduler/control/removals.h"
#include "scheduler/control/runners.h"
#include "scheduler/etcd/lookout.h"
#include "scheduler/mailbox/timers.h"
#include "scheduler/nodes/drain.h"
#include "scheduler/nodes/loss.h"
#include "scheduler/regions/arrival.h"
#include "scheduler/regions/departure.h"
#include "scheduler/rollout/rollout.h"
#include "scheduler/secrets/bearers.h"
#include "scheduler/state/chronicle.h"
#include "scheduler/state/continuity.h"
#include "scheduler/state/fleet.h"
#include "scheduler/storage/bundles.h"
#include "scheduler/storage/collect.h"
#include "scheduler/storage/originals.h"

#define OFFICE_LEASE_S 3
#define ELECTION_MS 1000
#define TICK_MS 250
#define HOUR_MS 3600000

typedef struct {
    Region *region;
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

static gboolean stand_for_office(Sweeper *sweeper, GError **error)
{
    Etcd *etcd = sweeper->region->etcd;
    if (sweeper->lease && !etcd_lease_renew(etcd, sweeper->lease, error)) {
        if (error_is(*error, ERR_NOT_FOUND))
            sweeper->lease = 0;
        return FALSE;
    }
    if (sweeper->region->is_sweeper)
        return TRUE; /* The claim lasts as long as the lease. */
    if (!sweeper->lease && !(sweeper->lease = etcd_lease_grant(etcd, OFFICE_LEASE_S, error)))
        return FALSE;

    g_autoptr(Arena) arena = arena_new();
    Stored__Lease claim = STORED__LEASE__INIT;
    claim.version = FORMAT_VERSION;
    claim.holder =
        arena_printf(arena, "%s/%" PRIx64, sweeper->region->config->name, (uint64_t)sweeper->lease);
    const Stored__Lease *office = etcd_get(etcd, KEY_SWEEPER, &stored__lease__descriptor, arena, error);
    if (office || *error)
        return office && g_str_equal(office->holder, claim.holder);
    g_autoptr(Txn) txn = txn_new();
    txn_require(txn, KEY_SWEEPER, 0);
    txn_put(txn, KEY_SWEEPER, &claim, sweeper->lease);
    return txn_commit(txn, etcd, error) != 0;
}

static void keep_standing(void *arg)
{
    Sweeper *sweeper = arg;
    do {
        g_autoptr(GError) error = NULL;
        gboolean elected = stand_for_office(sweeper, &error);
        if (elected != sweeper->region->is_sweeper) {
            log_info("%s the sweeper%s%s", elected ? "now" : "no longer", error ? ": " : "",
                     error ? error->message : "");
            sweeper->region->sweeper_since = g_get_monotonic_time();
        }
        sweeper->region->is_sweeper = elected;
    } while (coro_sleep(ELECTION_MS));
}

static gboolean find_lost_nodes(Sweeper *sweeper, GError **error)
{
    return loss_find(sweeper->region, error);
}

static gboolean forget_nodes(Sweeper *sweeper, GError **error)
{
    return loss_forget(sweeper->region, error);
}

static gboolean drive_drains(Sweeper *sweeper, GError **error)
{
    drains_drive(sweeper->region, sweeper->drains);
    return TRUE;
}

static gboolean trim_lifecycle(Sweeper *sweeper, GError **error)
{
    return chronicle_trim(sweeper->region->chronicle, sweeper->region->config->keep_lifecycle_events, error);
}

static gboolean drive_runners(Sweeper *sweeper, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GArray) runners = fleet_list_unsettled(sweeper->region->fleet, arena);
    for (guint i = 0; i < runners->len; i++) {
        const Active *runner = &g_array_index(runners, Active, i);
        g_autoptr(Entry) entry = entry_open(sweeper->region, runner->tenant, runner->name);
        reconcile_soon(entry);
    }
    return TRUE;
}

static gboolean deliver_removals(Sweeper *sweeper, GError **error)
{
    return removals_deliver(sweeper->region, error);
}

static gboolean record_revision(Sweeper *sweeper, GError **error)
{
    return continuity_record(sweeper->region, error);
}

static gboolean seal_logs(Sweeper *sweeper, GError **error)
{
    return log_seal_old_tails(sweeper->region, error);
}

static gboolean seal_audit(Sweeper *sweeper, GError **error)
{
    return trail_seal(sweeper->region, error);
}

static gboolean expire_audit(Sweeper *sweeper, GError **error)
{
    return trail_expire(sweeper->region, error);
}

static gboolean close_departed(Sweeper *sweeper, GError **error)
{
    return trail_close_departed(sweeper->region, &sweeper->departed_revision, error);
}

static gboolean empty_trash(Sweeper *sweeper, GError **error)
{
    return collect_trash(sweeper->region, error);
}

static gboolean clear_litter(Sweeper *sweeper, GError **error)
{
    return collect_litter(sweeper->region, error);
}

static gboolean collect_code(Sweeper *sweeper, GError **error)
{
    return bundles_collect_all(sweeper->region, error);
}

static gboolean collect_images(Sweeper *sweeper, GError **error)
{
    return originals_collect_all(sweeper->region, error);
}

static gboolean drive_rollouts(Sweeper *sweeper, GError **error)
{
    return rollouts_drive(sweeper->region, error);
}

static gboolean update_allowances(Sweeper *sweeper, GError **error)
{
    return allowances_update(sweeper->allowances, error);
}

static gboolean fire_timers(Sweeper *sweeper, GError **error)
{
    return timers_fire(sweeper->region, TICK_MS, reconcile_if_due, error);
}

static gboolean expire_runners(Sweeper *sweeper, GError **error)
{
    return runners_expire(sweeper->region, error);
}

static gboolean collect_tokens(Sweeper *sweeper, GError **error)
{
    return bearers_collect(sweeper->region, error);
}

static gboolean drive_moves(Sweeper *sweeper, GError **error)
{
    return departures_drive(sweeper->region, error);
}

static gboolean tidy_moves(Sweeper *sweeper, GError **error)
{
    return arrivals_tidy(sweeper->region, error);
}

/* Keeps one interval of history, for watches and for lists in progress. */
static gboolean compact(Sweeper *sweeper, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    EtcdPage page;
    if (!etcd_read(sweeper->region->etcd, &(EtcdRange){ KEY_SWEEPER }, 1, arena, &page, error))
        return FALSE;
    int64_t revision = sweeper->old_revision;
    sweeper->old_revision = page.revision;
    g_autoptr(GError) cause = NULL;
    return !revision || etcd_compact(sweeper->region->etcd, revision, &cause) ||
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
    const Region *region = sweep->sweeper->region;
    Lookout *lookout = sweep->prefix ? lookout_start(region->etcd, sweep->prefix) : NULL;
    for (Cond never = { 0 };;) {
        cond_wait(sweep->prompt ? sweep->prompt : &never, last_tick_within(sweep->interval_ms));
        g_autoptr(GError) error = NULL;
        if (region->is_sweeper && (!lookout || lookout_sees_keys(lookout)) &&
            !sweep->run(sweep->sweeper, &error) && !error_is(error, ERR_ABORTED))
            log_warning("%s: %s", sweep->name, error->message);
    }
}

void sweeper_start(Region *region)
{
    Sweeper *sweeper = g_new0(Sweeper, 1);
    sweeper->region = region;
    sweeper->drains = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    sweeper->allowances = allowances_follow(region);
    const Sweep sweeps[] = {
        { "find lost nodes", find_lost_nodes, TICK_MS, sweeper, fleet_alarm(region->fleet) },
        { "drive runners", drive_runners, 2000, sweeper, fleet_alarm(region->fleet) },
        { "deliver removals", deliver_removals, 1000, sweeper, .prefix = KEYS_REMOVALS },
        { "note etcd's revision in the store", record_revision, 30000, sweeper },
        { "drive drains", drive_drains, TICK_MS, sweeper },
        { "forget removed nodes", forget_nodes, 1000, sweeper },
        { "trim lifecycle events", trim_lifecycle, 5000, sweeper },
        { "seal logs", seal_logs, MAX((int64_t)region->config->seal_age_ms / 2, 500), sweeper },
        { "seal audit events", seal_audit, CLAMP((int64_t)region->config->seal_age_ms / 2, 500, 5000),
          sweeper },
        { "expire audit events", expire_audit,
          CLAMP((int64_t)region->config->audit_retention_ms / 4, 500, 600000), sweeper },
        { "hear nodes out", close_departed, 3000, sweeper, .prefix = KEYS_LEFT },
        { "empty the trash", empty_trash, 2000, sweeper, .prefix = KEYS_TRASH },
        { "collect garbage", clear_litter, (int64_t)region->config->gc_interval_ms, sweeper },
        { "collect code", collect_code, MIN((int64_t)region->config->code_retention_ms / 4, 3600000),
          sweeper },
        { "collect images", collect_images, HOUR_MS, sweeper },
        { "drive rollouts", drive_rollouts, 500, sweeper, .prefix = KEYS_ROLLING },
        { "apply changed rules and credentials", update_allowances, TICK_MS, sweeper },
        { "fire timers", fire_timers, TICK_MS, sweeper, .prefix = KEYS_DUE },
        { "expire runners", expire_runners, 1000, sweeper, .prefix = KEYS_EXPIRY },
        { "forget expired tokens", collect_tokens, HOUR_MS, sweeper },
        { "drive moves", drive_moves, TICK_MS, sweeper, .prefix = KEYS_DEPARTURES },
        { "tidy after moves", tidy_moves, peers_count(region) ? 2000 : 10000, sweeper },
        { "compact etcd", compact, 30000, sweeper },
    };
    coro_spawn(keep_standing, sweeper);
    for (size_t i = 0; i < G_N_ELEMENTS(sweeps); i++)
        coro_spawn(keep_sweeping, g_memdup2(&sweeps[i], sizeof(Sweep)));
}
