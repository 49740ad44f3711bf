#include "scheduler/control/history.h"

#include "scheduler/control/await.h"
#include "scheduler/control/reconcile.h"
#include "scheduler/control/runners.h"
#include "scheduler/control/swaps.h"
#include "scheduler/core/allowance.h"
#include "scheduler/core/spec.h"
#include "scheduler/state/fleet.h"
#include "scheduler/state/receipts.h"
#include "scheduler/state/snapshots.h"

#define PATIENCE_MS 10000
#define LIST_TIMEOUT_MS 5000
#define LIMIT_ANCESTORS 1000

gboolean history_store_disk(Entry *entry, GError **error)
{
    g_autoptr(View) view = entry_read(entry, error);
    if (view && !lifecycle_check_lasting(view->runner, "have a snapshot", error))
        return FALSE;
    for (int64_t deadline = FOREVER; view && lifecycle_is_live(view->runner);) {
        const Stored__Runner *runner = view->runner;
        g_autoptr(Arena) arena = arena_new();
        if (!check_reachable(entry, runner, error))
            return FALSE;
        if (runner->state == STATE_RUNNING) {
            if (fleet_call(entry->region->fleet, runner->node, "TakeSnapshot", instance_of(runner, arena),
                           TRANSFER_TIMEOUT_MS, arena, error))
                return TRUE;
            deadline = MIN(deadline, deadline_in(PATIENCE_MS));
            if (!error_is(*error, ERR_ABORTED) || deadline_passed(deadline))
                return fail_in(error, "take a snapshot of \"%s\": ", entry->name);
            g_clear_error(error);
        }
        if (!await_progress(entry, &view, error))
            return FALSE;
    }
    return view != NULL;
}

typedef struct {
    Claim claim;
    Arena *arena;
    const Stored__Snapshot *result;
} Saving;

static gboolean pin(Change *change, void *arg, GError **error)
{
    Saving *saving = arg;
    const Stored__Receipt *receipt = NULL;
    if (!check_kept(&change->runner, error) || !receipt_find(change, &saving->claim, &receipt, error))
        return FALSE;
    const Stored__Snapshot *snapshot = receipt
                                           ? snapshot_hold(change->region, &change->runner, receipt->number,
                                                           change->txn, change->arena, error)
                                           : snapshot_pin(change, error);
    saving->result = snapshot ? message_clone(saving->arena, snapshot) : NULL;
    return snapshot && (receipt || receipt_add(change, &saving->claim, snapshot->id, 0, error));
}

View *history_save(Entry *entry, const char *idempotency_key, const Stored__Snapshot **snapshot, Arena *arena,
                   GError **error)
{
    Saving saving = { { "snapshot", idempotency_key, binary_from_string("") }, arena };
    View *view = spec_check_key(idempotency_key, error) && history_store_disk(entry, error)
                     ? entry_change(entry, pin, &saving, error)
                     : NULL;
    *snapshot = saving.result;
    return view;
}

static gboolean drop(Change *change, void *id, GError **error)
{
    return snapshot_delete(change, *(uint64_t *)id, error);
}

View *history_delete(Entry *entry, uint64_t id, GError **error)
{
    return entry_change(entry, drop, &id, error);
}

/* ---- Rewinds */

typedef struct {
    const Api__RewindRunnerRequest *request;
    gboolean is_repeat;
    uint64_t stored_epoch;                 /* Of the instance whose disk has just been stored, or zero. */
    const Cluster__Settlement *settlement; /* With the processes that the rewind ends, or NULL. */
} Rewinding;

static Claim claim_of(const Api__RewindRunnerRequest *request, Arena *arena)
{
    return (Claim){ "rewind", request->idempotency_key,
                    binary_from_string(key_numbered(arena, "", request->snapshot)) };
}

/* NULL with no error if the same request has been carried out before. */
static const Stored__Snapshot *find_target(Change *change, Rewinding *rewinding, GError **error)
{
    Claim claim = claim_of(rewinding->request, change->arena);
    const Stored__Receipt *receipt = NULL;
    if (!lifecycle_check_lasting(&change->runner, "be rewound", error) ||
        !receipt_find(change, &claim, &receipt, error) || (rewinding->is_repeat = receipt != NULL))
        return NULL;
    change->runner.rewind_target = rewinding->request->snapshot;
    return snapshot_hold(change->region, &change->runner, rewinding->request->snapshot, change->txn,
                         change->arena, error);
}

static gboolean protect_target(Change *change, void *rewinding, GError **error)
{
    return find_target(change, rewinding, error) || !*error;
}

static gboolean go_back(Change *change, void *arg, GError **error)
{
    Rewinding *rewinding = arg;
    Stored__Runner *runner = &change->runner;
    const Stored__Snapshot *snapshot = find_target(change, rewinding, error);
    if (!snapshot)
        return !*error;
    if (lifecycle_is_live(runner) && runner->epoch != rewinding->stored_epoch)
        runner->abandoned_epoch = runner->epoch;
    if (!lifecycle_apply(runner, &(Cause){ CAUSE_REWIND }, error))
        return FALSE;
    uint64_t undo = snapshot_pin_for_undo(change);
    runner->rewind_target = 0;
    snapshot_return_to(change, snapshot);
    const Cluster__Settlement *settlement = rewinding->settlement;
    json_t *ended =
        settlement ? reconcile_note_ended(change, settlement->processes, settlement->n_processes) : NULL;
    Claim claim = claim_of(rewinding->request, change->arena);
    return log_go_back(
               change, snapshot,
               json_pack("{ss sI so*}", "event", "rewound", "undo", (json_int_t)undo, "processes", ended),
               error) &&
           receipt_add(change, &claim, snapshot->id, 0, error);
}

/* A node that is away cannot store the disk, so it sets that aside when it is back. */
static gboolean store_present(Entry *entry, const Stored__Runner *runner, Rewinding *rewinding, Arena *arena,
                              GError **error)
{
    if (rewinding->is_repeat || !lifecycle_is_live(runner) || !node_is_ready(entry, runner))
        return TRUE;
    if (!history_store_disk(entry, error))
        return fail_in(error, "the rewind could not be undone, so it is refused: ");
    rewinding->stored_epoch = runner->epoch;
    Cluster__SettleRunnerRequest request = CLUSTER__SETTLE_RUNNER_REQUEST__INIT;
    request.instance = instance_of(runner, arena);
    request.only_input = request.only_look = TRUE;
    g_autoptr(GError) silence = NULL;
    rewinding->settlement = fleet_call(entry->region->fleet, runner->node, "SettleRunner", &request,
                                       LIST_TIMEOUT_MS, arena, &silence);
    return TRUE;
}

View *history_rewind(Entry *entry, const Api__RewindRunnerRequest *request, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Rewinding rewinding = { .request = request };
    g_autoptr(View) view = spec_check_key(request->idempotency_key, error)
                               ? entry_change(entry, protect_target, &rewinding, error)
                               : NULL;
    if (!view || !store_present(entry, view->runner, &rewinding, arena, error) ||
        !view_replace(&view, entry_change(entry, go_back, &rewinding, error)))
        return NULL;
    if (view->runner->state == STATE_HIBERNATED)
        reconcile_stop(entry->region, view->runner, view->runner->last_node, FALSE);
    reconcile_if_due(entry, view);
    return !view->runner->wake_wanted || await_running(entry, &view, error) ? g_steal_pointer(&view) : NULL;
}

/* ---- Forks */

typedef struct {
    Entry *parent;
    const Api__ForkRunnerRequest *request;
} Forking;

/* Whatever is chosen, the fork lands only while the collector has to keep it. */
static const Stored__Snapshot *choose_snapshot(Change *change, const Stored__Runner *parent, int64_t revision,
                                               uint64_t id, GError **error)
{
    const Stored__Snapshot *newest = snapshot_newest(parent);
    const Stored__Snapshot *snapshot =
        snapshot_hold(change->region, parent, id ? id : newest->id, change->txn, change->arena, error);
    if (id || !error_is(*error, ERR_NOT_FOUND))
        return snapshot;
    g_clear_error(error);
    txn_require(change->txn, key_named(change->arena, KEYS_RUNNERS, parent->tenant, parent->name), revision);
    return newest;
}

static gboolean inherit_log(Change *change, const Stored__Runner *parent, uint64_t seq, GError **error)
{
    Stored__Runner *runner = &change->runner;
    for (size_t i = 0, covered = 0; covered < seq; i++) {
        Stored__Ancestor *ancestor = message_new(change->arena, &stored__ancestor__descriptor);
        ancestor->id = i < parent->n_ancestors ? parent->ancestors[i]->id : parent->id;
        ancestor->last_seq = covered =
            i < parent->n_ancestors ? MIN(parent->ancestors[i]->last_seq, seq) : seq;
        message_append(change->arena, runner, ancestors, ancestor);
    }
    change->mailbox.last_seq = change->mailbox.sealed_seq = seq;
    return runner->n_ancestors <= LIMIT_ANCESTORS ||
           fail(error, ERR_EXHAUSTED, "runner \"%s\" ends a chain of %d forks, which is the limit",
                parent->name, LIMIT_ANCESTORS);
}

static gboolean inherit_settings(Change *change, const Stored__Runner *parent,
                                 const Api__ForkRunnerRequest *request, GError **error)
{
    Stored__Runner *runner = &change->runner;
    runner->family = parent->family;
    runner->owner = *request->owner ? request->owner : parent->owner;
    runner->spec = allowance_spec(parent, change->arena);
    runner->template_egress = parent->template_egress;
    runner->n_template_egress = parent->n_template_egress;
    runner->bundle = parent->bundle;
    runner->seed_id = parent->seed_id;
    runner->previous = parent->previous;
    runner->pinned = parent->pinned;
    runner->tried_rollout = parent->tried_rollout;
    runner->tried_before = parent->tried_before;
    runner->source_rollout = parent->source_rollout;
    runner->start_reason = STORED__START_REASON__START_REASON_FORKED;
    for (size_t i = 0; i < parent->n_labels; i++)
        if (!spec_put_label(runner, parent->labels[i]->key, parent->labels[i]->value, change->arena, error))
            return FALSE;
    for (size_t i = 0; i < request->n_labels; i++)
        if (!spec_put_label(runner, request->labels[i]->key, request->labels[i]->value, change->arena, error))
            return FALSE;
    return TRUE;
}

static gboolean draft_fork(Change *change, void *arg, GError **error)
{
    const Forking *forking = arg;
    g_autoptr(View) view = entry_read(forking->parent, error);
    if (!view || !check_kept(view->runner, error) ||
        !lifecycle_check_lasting(view->runner, "be forked", error))
        return FALSE;
    const Stored__Runner *parent = message_clone(change->arena, view->runner);
    const Stored__Snapshot *snapshot =
        choose_snapshot(change, parent, view->runner_revision, forking->request->snapshot, error);
    if (!snapshot || !inherit_settings(change, parent, forking->request, error) ||
        !swap_follow_at_start(change, error) || !inherit_log(change, parent, snapshot->log_seq, error))
        return FALSE;
    if (!view_replace(&view, log_share(forking->parent, parent->id, snapshot->log_seq, error)))
        return FALSE;

    /* Its inputs are numbered on from those in the log that it inherits. */
    change->mailbox.last_input = change->mailbox.ended_input = view->mailbox->last_input;
    Stored__Snapshot *first = message_clone(change->arena, snapshot);
    first->upload = 0;
    if (first->ref)
        first->ref->added_bytes = 0;
    change->runner.image = snapshot->ref || forking->request->snapshot ? snapshot->image : parent->image;
    snapshot_add(change, first);
    return log_go_back(
        change, snapshot,
        json_pack("{ss ss ss}", "event", "forked", "from", parent->name, "from_id", parent->id), error);
}

View *history_fork(Entry *parent, Entry *entry, const Api__ForkRunnerRequest *request, GError **error)
{
    g_autoptr(View) earlier = runner_find_created(entry, request->idempotency_key, error);
    if (!*error && parent == entry)
        error_set(error, ERR_INVALID, "a fork needs a name of its own");
    if (*error || !(earlier || request->snapshot || history_store_disk(parent, error)))
        return NULL;
    return runner_bear(
        entry, &(Birth){ request->idempotency_key, request->node, draft_fork, &(Forking){ parent, request } },
        error);
}
