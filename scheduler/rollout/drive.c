/* Takes a rollout through its waves and phases. Every step is one write that compares the record, so two
 * schedulers that drive it at once only waste effort. */
#include "common/base/failpoint.h"
#include "common/base/log.h"
#include "scheduler/core/release.h"
#include "scheduler/rollout/canary.h"
#include "scheduler/rollout/rollout.h"
#include "scheduler/rollout/wave.h"
#include "scheduler/state/cluster/fleet.h"

typedef struct {
    SchedulerContext *context;
    char *path, *tenant, *name;
    /* The names that this phase has yet to pick. They hold while the record is at that revision. */
    GQueue candidates;
    int64_t revision;
    gboolean is_wanted_again;
} Drive;

typedef struct {
    Drive *drive;
    const RolloutState *state;
    GQueue frozen, unreachable;
} Search;

/* By TENANT/TEMPLATE. */
static GHashTable *drives;

/* Runners that are at work come first, since they are the likeliest to try the code on an input. Those on a
 * node that is unreachable come last: no wave can wait for them, so they make no canary. */
static gboolean consider(void *arg, const EtcdPair *pair, GError **error)
{
    Search *search = arg;
    const RolloutState *state = search->state;
    g_autoptr(Arena) arena = arena_new();
    Stored__Runner *runner = etcd_decode(pair, &stored__runner__descriptor, arena, error);
    if (!runner || !*runner->node || !g_str_equal(runner->spec->name, state->name))
        return runner != NULL;
    state->rollout->status->pinned += runner->pinned;
    gboolean is_in_reach = fleet_node(state->context->fleet, runner->node).state == NODE_READY;
    if (release_is_occupied(runner))
        runner->swap = NULL;
    GQueue *queue = runner->frozen ? &search->frozen : &search->drive->candidates;
    if (release_follow(runner, state->template, state->rollout->status->start_time_us, arena))
        g_queue_push_head(is_in_reach ? queue : &search->unreachable, g_strdup(runner->name));
    return TRUE;
}

static gboolean find_candidates(Drive *drive, const RolloutState *state, GError **error)
{
    g_queue_clear_full(&drive->candidates, g_free);
    state->rollout->status->pinned = 0;
    Search search = { .drive = drive, .state = state };
    gboolean ok = etcd_scan(drive->context->etcd, key_named(state->arena, KEYS_ACTIVE, state->tenant, ""),
                            NULL, consider, &search, error);
    while (search.frozen.length)
        g_queue_push_tail(&drive->candidates, g_queue_pop_head(&search.frozen));
    while (search.unreachable.length)
        g_queue_push_tail(&drive->candidates, g_queue_pop_head(&search.unreachable));
    return ok;
}

static void pick_wave(Drive *drive, const RolloutState *state)
{
    Api__Rollout *status = state->rollout->status;
    gboolean is_canary = status->state == ROLLOUT(ROLLING) && status->swapped < status->pace->canary;
    size_t size = is_canary ? status->pace->canary - status->swapped : status->pace->batch;
    status->remaining = drive->candidates.length;
    while (drive->candidates.length && state->rollout->n_wave < size)
        message_append(state->arena, state->rollout, wave,
                       arena_take(state->arena, g_queue_pop_head(&drive->candidates)));
}

/* Sets *has_ended if the rollout needs no further step. */
static gboolean take_step(Drive *drive, gboolean *has_ended, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    RolloutState state = {
        .context = drive->context, .arena = arena, .tenant = drive->tenant, .name = drive->name
    };
    if (!rollout_state_read(&state, error))
        return FALSE;
    *has_ended = !rollout_state_is_active(&state);
    if (*has_ended)
        return TRUE;
    gboolean knows_candidates = state.rollout_revision == drive->revision;
    drive->revision = 0;
    if (state.rollout->n_wave) {
        if (!wave_run(&state, error))
            return FALSE;
    } else if (!knows_candidates && !(knows_candidates = find_candidates(drive, &state, error))) {
        return FALSE;
    } else if (drive->candidates.length) {
        pick_wave(drive, &state);
    } else if (state.template->open && !state.rollout->status->swapped) {
        if (!canary_run(&state, error))
            return FALSE;
    } else {
        (state.template->open ? rollout_state_promote : rollout_state_close)(&state);
    }
    if (!rollout_state_write(&state, error))
        return FALSE;
    failpoint(state.template_has_changed ? "rollout-turned" : "rollout-stepped");
    drive->revision = knows_candidates && !state.template_has_changed ? state.rollout_revision : 0;
    return TRUE;
}

static void keep_driving(void *arg)
{
    Drive *drive = arg;
    for (gboolean goes_on = TRUE; goes_on && drive->context->is_sweeper;) {
        g_autoptr(GError) error = NULL;
        drive->is_wanted_again = FALSE;
        gboolean has_ended = FALSE;
        goes_on = take_step(drive, &has_ended, &error) ? !has_ended || drive->is_wanted_again
                                                       : error_is(error, ERR_ABORTED);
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

void rollout_drive(SchedulerContext *context, const char *tenant, const char *template)
{
    drives = drives ? drives : g_hash_table_new_full(g_str_hash, g_str_equal, NULL, drive_free);
    g_autofree char *path = g_strconcat(tenant, "/", template, NULL);
    Drive *drive = g_hash_table_lookup(drives, path);
    if (drive) {
        drive->is_wanted_again = TRUE;
        return;
    }
    drive = g_new(Drive, 1);
    *drive = (Drive){ .context = context,
                      .path = g_steal_pointer(&path),
                      .tenant = g_strdup(tenant),
                      .name = g_strdup(template) };
    g_hash_table_insert(drives, drive->path, drive);
    coro_spawn(keep_driving, drive);
}

static gboolean drive_one(void *context, const EtcdPair *pair, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const Stored__IndexEntry *pointer = etcd_decode(pair, &stored__index_entry__descriptor, arena, error);
    if (pointer)
        rollout_drive(context, pointer->tenant, pointer->name);
    return pointer != NULL;
}

gboolean rollouts_drive(SchedulerContext *context, GError **error)
{
    return etcd_scan(context->etcd, KEYS_ROLLING, NULL, drive_one, context, error);
}
