#include "scheduler/control/reconcile.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "proto/limits.h"
#include "scheduler/control/place.h"
#include "scheduler/control/rebase.h"
#include "scheduler/control/removals.h"
#include "scheduler/control/swaps.h"
#include "scheduler/secrets/tokens.h"
#include "scheduler/state/access.h"
#include "scheduler/state/fleet.h"
#include "scheduler/state/quota.h"
#include "scheduler/state/snapshots.h"
#include "scheduler/state/vaults.h"

#define PATIENCE_MS 10000
#define WANTED_NODE_PATIENCE_MS 3000
#define STOP_TIMEOUT_MS 5000
#define ROOM_RECHECK_MS 50
/* A start that has failed on so many nodes is the runner's own fault. */
#define NODES_TRIED 3

typedef struct {
    Entry *entry;
    GPtrArray *failures;
    int64_t wanted_node_deadline, delay_ms;
    char room_maker[NAME_MAX_LENGTH + 1]; /* The node that has last agreed to make room. */
} Work;

typedef struct {
    const char *id;
    const Cause *cause;
    /* For a loss: the node's record must still be the one that says so. */
    const char *node_key;
    int64_t node_revision;
} Finding;

Cluster__Instance *instance_of(const Stored__Runner *runner, Arena *arena)
{
    Cluster__Instance *instance = message_new(arena, &cluster__instance__descriptor);
    instance->tenant = runner->tenant;
    instance->name = runner->name;
    instance->id = runner->id;
    instance->epoch = runner->epoch;
    instance->abandoned_epoch = runner->abandoned_epoch;
    return instance;
}

/* Only a commit shows that a process has heard why it started. */
static gboolean has_yet_to_hear(const Change *change)
{
    const Stored__Runner *runner = change->before->runner;
    return lifecycle_has_gone_back(runner) && change->mailbox.ready_epoch != runner->epoch;
}

json_t *reconcile_note_ended(Change *change, char *const *processes, size_t count)
{
    Stored__Runner *runner = &change->runner;
    json_t *list = count ? json_array() : NULL;
    runner->n_ended_processes = MIN(count, LIMIT_ENDED_PROCESSES);
    runner->ended_processes = arena_array(change->arena, char *, runner->n_ended_processes + 1);
    for (size_t i = 0; i < runner->n_ended_processes; i++) {
        runner->ended_processes[i] =
            arena_take(change->arena, text_cut(processes[i], LIMIT_ENDED_PROCESS_BYTES));
        json_array_append_new(list, json_string(runner->ended_processes[i]));
    }
    return list;
}

/* The runner is frozen, so whatever it has committed by now was done before the snapshot. */
static gboolean finish_hibernation(Change *change, const Stored__Snapshot *snapshot, GError **error)
{
    if (has_yet_to_hear(change))
        change->runner.start_reason = change->before->runner->start_reason;
    json_t *ended = reconcile_note_ended(change, snapshot->ended_processes, snapshot->n_ended_processes);
    if (ended && !log_write_system(change, json_pack("{ss so}", "event", "ended", "processes", ended), error))
        return FALSE;
    Stored__Snapshot *stored = snapshot_at(snapshot, &change->mailbox, change->arena);
    stored->n_ended_processes = 0;
    return snapshot_commit(change, stored, error);
}

static gboolean finish_loss(Change *change, GError **error)
{
    Stored__Runner *runner = &change->runner;
    uint64_t disk_seq = snapshot_newest(runner)->log_seq;
    runner->start_disk_seq = has_yet_to_hear(change) ? MIN(disk_seq, runner->start_disk_seq) : disk_seq;
    runner->wake_wanted |= runner->spec->idle->hibernate_ms == NEVER_MS;
    snapshot_abandon_upload(change);
    return log_write_system(change,
                            json_pack("{ss ss sI sI}", "event", "recovered", "node", runner->last_node, "seq",
                                      (json_int_t)change->mailbox.last_seq, "disk_seq",
                                      (json_int_t)runner->start_disk_seq),
                            error);
}

static gboolean apply_finding(Change *change, void *arg, GError **error)
{
    const Finding *finding = arg;
    const Cause *cause = finding->cause;
    if (!g_str_equal(change->runner.id, finding->id))
        return fail(error, ERR_NOT_FOUND, "runner \"%s\" has been deleted", change->runner.name);
    if (finding->node_key && change->after_conflict)
        return fail(error, ERR_ABORTED, "the node may be back");
    if (finding->node_key)
        txn_require(change->txn, finding->node_key, finding->node_revision);
    if (!lifecycle_apply(&change->runner, cause, error))
        return FALSE;
    if (cause->kind == CAUSE_UPLOADED)
        return finish_hibernation(change, cause->snapshot, error);
    if (cause->kind == CAUSE_LOST)
        return finish_loss(change, error);
    if (cause->kind == CAUSE_START_FAILED)
        return log_write_system(change, json_pack("{ss ss}", "event", "failed", "cause", cause->problem),
                                error);
    return TRUE;
}

View *reconcile_apply(Entry *entry, const char *id, const Cause *cause, GError **error)
{
    return entry_change(entry, apply_finding, &(Finding){ id, cause }, error);
}

static gboolean record(Entry *entry, const Stored__Runner *runner, Cause cause, GError **error)
{
    cause.epoch = runner->epoch;
    cause.hibernation = runner->hibernation;
    g_autoptr(View) view = reconcile_apply(entry, runner->id, &cause, error);
    return view != NULL;
}

/* What may pass, or be different on another node, is tried again; then this fails, for a pause. */
static gboolean record_setback(const Work *work, const Stored__Runner *runner, gboolean may_pass,
                               const GError *setback, GError **error)
{
    if (!may_pass || (*runner->wanted_node && deadline_passed(work->wanted_node_deadline))) {
        log_runner(warning, runner->name, "it has failed to start: %s", setback->message);
        return record(work->entry, runner, (Cause){ CAUSE_START_FAILED, .problem = setback->message }, error);
    }
    return record(work->entry, runner, (Cause){ CAUSE_UNPLACED, .problem = setback->message }, error) &&
           fail(error, ERR_UNAVAILABLE, "%s", setback->message);
}

typedef struct {
    const Work *work;
    const Stored__Runner *seen;
    Arena *arena;
    /* If no node fits: why, and the runner with the settings that it was to start with. */
    GError *setback;
    Stored__Runner *wanting;
} Placing;

static gboolean try_placing(Change *change, void *arg, GError **error)
{
    Placing *placing = arg;
    const Stored__Runner *runner = &change->runner;
    g_clear_error(&placing->setback);
    if (!g_str_equal(runner->id, placing->seen->id) || lifecycle_next(runner, FALSE, FALSE) != STEP_PLACE)
        return TRUE;
    if (!swap_follow_at_start(change, error))
        return FALSE;
    if (!access_check_pool(change->region->access, runner->tenant, runner->spec->pool, &placing->setback) ||
        !quota_check_waking(change, &placing->setback))
        error_recode(&placing->setback, ERR_DENIED); /* To make room on a node would not help. */
    else if (place_runner(change, (Hints){ placing->work->failures }, &placing->setback))
        return rebase_at_start(change, error);
    placing->wanting = message_clone(placing->arena, runner);
    change->runner = *change->before->runner;
    return TRUE;
}

/* The same node is asked again, or each in turn would hibernate runners while the first is at it. */
static void make_room(Work *work, Stored__Runner *runner, Arena *arena)
{
    runner->next_node = *work->room_maker ? work->room_maker : runner->next_node;
    const char *node = place_make_room(work->entry->region, runner, arena);
    g_strlcpy(work->room_maker, node ? node : "", sizeof work->room_maker);
    if (node)
        work->delay_ms = MIN(work->delay_ms, ROOM_RECHECK_MS);
}

static gboolean place(Work *work, const Stored__Runner *runner, Arena *arena, GError **error)
{
    Placing placing = { work, runner, arena };
    g_autoptr(View) view = entry_change(work->entry, try_placing, &placing, error);
    g_autoptr(GError) setback = placing.setback;
    if (!view || !error_is(setback, ERR_EXHAUSTED))
        *work->room_maker = '\0';
    if (!view || !setback)
        return view != NULL;
    if (error_is(setback, ERR_EXHAUSTED))
        make_room(work, placing.wanting, arena);
    return record_setback(work, view->runner, TRUE, setback, error);
}

Cluster__DataKey *data_key_of(const Region *region, const Stored__Runner *runner, Arena *arena,
                              GError **error)
{
    const Vault *vault = vaults_get(region->vaults, runner->tenant, error);
    if (!vault)
        return NULL;
    Cluster__DataKey *key = message_new(arena, &cluster__data_key__descriptor);
    key->id = (char *)vault->key.id;
    key->secret = (Binary){ KEY_BYTES, (uint8_t *)vault->key.secret };
    return key;
}

Cluster__StartRunnerRequest *start_request_of(const Region *region, const Stored__Runner *runner,
                                              Arena *arena, GError **error)
{
    Cluster__StartRunnerRequest *request = message_new(arena, &cluster__start_runner_request__descriptor);
    Stored__Assignment *assignment = request->assignment =
        message_new(arena, &stored__assignment__descriptor);
    assignment->version = FORMAT_VERSION;
    assignment->tenant = runner->tenant;
    assignment->name = runner->name;
    assignment->id = runner->id;
    assignment->epoch = runner->epoch;
    assignment->owner = runner->owner;
    assignment->spec = runner->spec;
    assignment->bundle = runner->bundle;
    assignment->image = runner->image && *runner->image->id ? runner->image : NULL;
    assignment->is_swapping = runner->swap != NULL;
    assignment->purge_is_due =
        runner->spec->n_purge && runner->snapshot && !g_str_equal(runner->snapshot->code, runner->spec->code);
    request->snapshot = runner->snapshot ? runner->snapshot->ref : NULL;
    request->abandoned_epoch = runner->abandoned_epoch;
    request->set_aside_disk = runner->set_aside_disk;
    request->key = data_key_of(region, runner, arena, error);
    return request->key ? request : NULL;
}

/* Whether a start that has failed for an unknown reason can be tried on a node where it has not. */
static gboolean has_untried_node(const Work *work, const Stored__Runner *runner, Arena *arena)
{
    const char *node =
        place_choose(work->entry->region, runner, (Hints){ .failures = work->failures }, arena, NULL);
    return node && work->failures->len < NODES_TRIED &&
           !g_ptr_array_find_with_equal_func(work->failures, node, g_str_equal, NULL);
}

static gboolean start(Work *work, const Stored__Runner *runner, Arena *arena, GError **error)
{
    const Region *region = work->entry->region;
    Cluster__StartRunnerRequest *request = start_request_of(region, runner, arena, error);
    if (!request)
        return FALSE;
    request->grant = token_grant(region, runner, arena);
    g_autoptr(GError) setback = NULL;
    if (fleet_call(region->fleet, runner->node, "StartRunner", request, TRANSFER_TIMEOUT_MS, arena, &setback))
        return record(work->entry, runner, (Cause){ CAUSE_STARTED }, error);
    g_ptr_array_add(work->failures, g_strdup(runner->node));
    gboolean may_pass = error_is_transient(setback) || error_is(setback, ERR_EXHAUSTED) ||
                        error_is(setback, ERR_ABORTED) ||
                        (!error_is(setback, ERR_DAMAGED) && !error_is(setback, ERR_INVALID) &&
                         has_untried_node(work, runner, arena));
    return record_setback(work, runner, may_pass, setback, error);
}

gboolean reconcile_stop(const Region *region, const Stored__Runner *runner, const char *node,
                        gboolean remove_disk)
{
    if (!*node)
        return TRUE;
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) error = NULL;
    Cluster__StopRunnerRequest request = CLUSTER__STOP_RUNNER_REQUEST__INIT;
    request.instance = instance_of(runner, arena);
    request.remove_disk = remove_disk;
    if (!fleet_call(region->fleet, node, "StopRunner", &request, STOP_TIMEOUT_MS, arena, &error))
        log_runner(warning, runner->name, "stop: %s", error->message);
    return !error;
}

typedef struct {
    const Region *region;
    View *view;
} Parting;

static void part(void *arg)
{
    g_autofree Parting *parting = arg;
    g_autoptr(View) view = parting->view;
    reconcile_stop(parting->region, view->runner, view->runner->node, FALSE);
}

static gboolean take_snapshot(Entry *entry, View *view, Arena *arena, GError **error)
{
    const Stored__Runner *runner = view->runner;
    const Region *region = entry->region;
    Cluster__HibernateRunnerRequest request = CLUSTER__HIBERNATE_RUNNER_REQUEST__INIT;
    request.instance = instance_of(runner, arena);
    request.hibernation = runner->hibernation;
    request.only_if_idle = runner->only_if_idle;
    request.spares_input = runner->spares_input;
    g_autoptr(GError) setback = NULL;
    const Stored__Snapshot *snapshot = fleet_call(region->fleet, runner->node, "HibernateRunner", &request,
                                                  TRANSFER_TIMEOUT_MS, arena, &setback);
    if (error_is(setback, ERR_PRECONDITION))
        return record(entry, runner, (Cause){ CAUSE_UPLOAD_FAILED }, error);
    if (error_is(setback, ERR_ABORTED))
        return record(entry, runner, (Cause){ CAUSE_UPLOAD_FAILED, .problem = setback->message }, error);
    if (error_is(setback, ERR_NOT_FOUND))
        return record(entry, runner, (Cause){ CAUSE_LOST, .problem = setback->message }, error);
    if (setback)
        return fail_with(error, setback);
    if (!record(entry, runner, (Cause){ CAUSE_UPLOADED, .snapshot = snapshot }, error))
        return FALSE;
    log_seal_soon(entry);
    /* A start on another node need not wait for this. */
    coro_spawn(part, g_memdup2(&(Parting){ region, g_rc_box_acquire(view) }, sizeof(Parting)));
    return TRUE;
}

static gboolean recover(Entry *entry, const Stored__Runner *runner, Arena *arena, GError **error)
{
    Member member = fleet_member(entry->region->fleet, runner->node);
    if (!member.record->removed && !place_has_witness(entry->region, runner->spec))
        return fail(error, ERR_UNAVAILABLE, "its node, %s, is lost, and no other can take over",
                    runner->node);
    Finding finding = { runner->id, &(Cause){ CAUSE_LOST, runner->epoch, runner->hibernation },
                        arena_printf(arena, KEYS_NODES "%s", runner->node), member.revision };
    g_autoptr(View) view = entry_change(entry, apply_finding, &finding, error);
    if (view)
        log_runner(warning, runner->name, "its node, %s, is lost; it recovers from its last snapshot",
                   runner->node);
    return view != NULL;
}

/* The work may have been cancelled since it was seen. */
static gboolean wake_if_due(Change *change, void *unused, GError **error)
{
    return lifecycle_next(&change->runner, mailbox_pending(&change->mailbox) > 0, FALSE) != STEP_WAKE ||
           lifecycle_apply(&change->runner, &(Cause){ CAUSE_WAKE }, error);
}

static gboolean wake(Entry *entry, GError **error)
{
    g_autoptr(View) view = entry_change(entry, wake_if_due, NULL, error);
    return view != NULL;
}

typedef struct {
    const char *id;
    gboolean node_has_heard;
} Erasure;

static gboolean erase(Change *change, void *arg, GError **error)
{
    const Erasure *erasure = arg;
    if (!g_str_equal(change->runner.id, erasure->id))
        return TRUE;
    if (*change->runner.node && !erasure->node_has_heard)
        removal_add(change);
    snapshots_erase(change);
    mailbox_erase(change);
    change->remove = TRUE;
    return TRUE;
}

gboolean reconcile_destroy(Entry *entry, const Stored__Runner *runner, GError **error)
{
    Erasure erasure = {
        .id = runner->id,
        .node_has_heard =
            reconcile_stop(entry->region, runner, *runner->node ? runner->node : runner->last_node, TRUE),
    };
    g_autoptr(GError) cause = NULL;
    g_autoptr(View) view = entry_change(entry, erase, &erasure, &cause);
    return view || error_is(cause, ERR_NOT_FOUND) || fail_with(error, cause);
}

static Step next_step(const Region *region, const View *view)
{
    Member member = fleet_member(region->fleet, view->runner->node);
    if (lifecycle_is_live(view->runner) && member.state == NODE_LOST && member.record->removed)
        return STEP_RECOVER;
    return lifecycle_next(view->runner, mailbox_pending(view->mailbox) > 0, member.state == NODE_LOST);
}

/* FALSE with no error if there is nothing to do. */
static gboolean take_step(Work *work, GError **error)
{
    Entry *entry = work->entry;
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(View) view = entry_peek(entry, error);
    switch (view ? next_step(entry->region, view) : STEP_NONE) {
    case STEP_WAKE:
        return wake(entry, error);
    case STEP_PLACE:
        return place(work, view->runner, arena, error);
    case STEP_START:
        return start(work, view->runner, arena, error);
    case STEP_SWAP:
        return swap_dispatch(entry, view, error);
    case STEP_SNAPSHOT:
        return take_snapshot(entry, view, arena, error);
    case STEP_RECOVER:
        return recover(entry, view->runner, arena, error);
    case STEP_DESTROY:
        return reconcile_destroy(entry, view->runner, error);
    default:
        return FALSE;
    }
}

static void reconcile(void *arg)
{
    g_autoptr(Entry) entry = arg;
    g_autoptr(GPtrArray) failures = g_ptr_array_new_with_free_func(g_free);
    Work work = { entry, failures, deadline_in(WANTED_NODE_PATIENCE_MS), 2 };
    int64_t deadline = deadline_in(PATIENCE_MS);
    for (;;) {
        g_autoptr(GError) error = NULL;
        entry->reconcile_again = FALSE;
        if (take_step(&work, &error))
            continue;
        if (!error || error_is(error, ERR_NOT_FOUND)) {
            if (!entry->reconcile_again)
                break;
        } else if (deadline_passed(deadline) && !error_is(error, ERR_ABORTED) && !*work.room_maker) {
            log_runner(warning, entry->name, "reconcile: %s", error->message);
            break;
        } else {
            coro_back_off(&work.delay_ms, 1000);
        }
    }
    entry->reconciling = FALSE;
}

void reconcile_soon(Entry *entry)
{
    entry->reconcile_again = TRUE;
    if (!entry->reconciling) {
        entry->reconciling = TRUE;
        coro_spawn(reconcile, entry_acquire(entry));
    }
}

void reconcile_if_due(Entry *entry, const View *view)
{
    if (next_step(entry->region, view) != STEP_NONE)
        reconcile_soon(entry);
}
