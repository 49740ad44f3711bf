/* Takes a rollout through its waves and phases. Every step is one write that compares the record, so two
 * schedulers that drive it at once only waste effort. */
#include "common/base/failpoint.h"
#include "common/base/log.h"
#include "scheduler/core/release.h"
#include "scheduler/rollout/rollout.h"
#include "scheduler/rollout/throwaway.h"
#include "scheduler/rollout/wave.h"
#include "scheduler/state/fleet.h"

typedef struct {
    Region *region;
    char *path, *tenant, *name;
    /* The names that this phase has yet to pick. They hold while the record is at that revision. */
    GQueue candidates;
    int64_t revision;
    gboolean is_wanted_again;
} Drive;

typedef struct {
    Drive *drive;
    const Ledger *ledger;
    GQueue frozen, unreachable;
} Search;

/* By TENANT/TEMPLATE. */
static GHashTable *drives;

/* Runners that are at work come first, since they are the likeliest to try the code on an input. Those on a
 * node that is unreachable come last: no wave can wait for them, so they make no canary. */
static gboolean consider(void *arg, const EtcdPair *pair, GError **error)
{
    Search *search = arg;
    const Ledger *ledger = search->ledger;
    g_autoptr(Arena) arena = arena_new();
    Stored__Runner *runner = etcd_decode(pair, &stored__runner__descriptor, arena, error);
    if (!runner || !*runner->node || !g_str_equal(runner->spec->name, ledger->name))
        return runner != NULL;
    ledger->rollout->status->pinned += runner->pinned;
    gboolean is_in_reach = fleet_member(ledger->region->fleet, runner->node).state == NODE_READY;
    if (release_is_occupied(runner))
        runner->swap = NULL;
    GQueue *queue = runner->frozen ? &search->frozen : &search->drive->candidates;
    if (release_follow(runner, ledger->template, ledger->rollout->status->start_time_us, arena))
        g_queue_push_head(is_in_reach ? queue : &search->unreachable, g_strdup(runner->name));
    return TRUE;
}

static gboolean find_candidates(Drive *drive, const Ledger *ledger, GError **error)
{
    g_queue_clear_full(&drive->candidates, g_free);
    ledger->rollout->status->pinned = 0;
    Search search = { .drive = drive, .ledger = ledger };
    gboolean ok = etcd_scan(drive->region->etcd, key_named(ledger->arena, KEYS_ACTIVE, ledger->tenant, ""),
                            NULL, consider, &search, error);
    while (search.frozen.length)
        g_queue_push_tail(&drive->candidates, g_queue_pop_head(&search.frozen));
    while (search.unreachable.length)
        g_queue_push_tail(&drive->candidates, g_queue_pop_head(&search.unreachable));
    return ok;
}

static void pick_wave(Drive *drive, const Ledger *ledger)
{
    Api__Rollout *status = ledger->rollout->status;
    gboolean is_canary = status->state == ROLLOUT(ROLLING) && status->swapped < status->pace->canary;
    size_t size = is_canary ? status->pace->canary - status->swapped : status->pace->batch;
    status->remaining = drive->candidates.length;
    while (drive->candidates.length && ledger->rollout->n_wave < size)
        message_append(ledger->arena, ledger->rollout, wave,
                       arena_take(ledger->arena, g_queue_pop_head(&drive->candidates)));
}

/* FALSE with no error if the rollout has ended. */
static gboolean take_step(Drive *drive, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Ledger ledger = { drive->region, arena, drive->tenant, drive->name };
    if (!ledger_read(&ledger, error) || !ledger_is_going(&ledger))
        return FALSE;
    gboolean knows_candidates = ledger.rollout_revision == drive->revision;
    drive->revision = 0;
    if (ledger.rollout->n_wave) {
        if (!wave_run(&ledger, error))
            return FALSE;
    } else if (!knows_candidates && !(knows_candidates = find_candidates(drive, &ledger, error))) {
        return FALSE;
    } else if (drive->candidates.length) {
        pick_wave(drive, &ledger);
    } else if (ledger.template->open && !ledger.rollout->status->swapped) {
        if (!throwaway_run(&ledger, error))
            return FALSE;
    } else {
        (ledger.template->open ? ledger_settle : ledger_close)(&ledger);
    }
    if (!ledger_write(&ledger, error))
        return FALSE;
    failpoint(ledger.template_has_changed ? "rollout-turned" : "rollout-stepped");
    drive->revision = knows_candidates && !ledger.template_has_changed ? ledger.rollout_revision : 0;
    return TRUE;
}

static void keep_driving(void *arg)
{
    Drive *drive = arg;
    for (gboolean goes_on = TRUE; goes_on && drive->region->is_sweeper;) {
        g_autoptr(GError) error = NULL;
        drive->is_wanted_again = FALSE;
        goes_on =
            take_step(drive, &error) || error_is(error, ERR_ABORTED) || (!error && drive->is_wanted_again);
        if (error && !goes_on && !error_is(error, ERR_NOT_FOUND))
            log_warning("roll out to %s: %s", drive->name, error->message);
    }
    g_hash_table_remove(drives, drive->path);
}

static void drive_free(void *arg)
{
    g_autofree Drive *drive = arg;
    g_queue_clear_full(&drive->candidates, g_free);
    g_free(drive->path);
    g_free(drive->tenant);
    g_free(drive->name);
}

void rollout_drive(Region *region, const char *tenant, const char *template)
{
    drives = drives ? drives : g_hash_table_new_full(g_str_hash, g_str_equal, NULL, drive_free);
    g_autofree char *path = g_strconcat(tenant, "/", template, NULL);
    Drive *drive = g_hash_table_lookup(drives, path);
    if (drive) {
        drive->is_wanted_again = TRUE;
        return;
    }
    drive = g_new(Drive, 1);
    *drive = (Drive){ region, g_steal_pointer(&path), g_strdup(tenant), g_strdup(template) };
    g_hash_table_insert(drives, drive->path, drive);
    coro_spawn(keep_driving, drive);
}

static gboolean drive_one(void *region, const EtcdPair *pair, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const Stored__Pointer *pointer = etcd_decode(pair, &stored__pointer__descriptor, arena, error);
    if (pointer)
        rollout_drive(region, pointer->tenant, pointer->name);
    return pointer != NULL;
}

gboolean rollouts_drive(Region *region, GError **error)
{
    return etcd_scan(region->etcd, KEYS_ROLLING, NULL, drive_one, region, error);
}
