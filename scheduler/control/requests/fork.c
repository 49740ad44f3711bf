#include "scheduler/control/requests/fork.h"

#include "scheduler/control/reconciler/start_settings.h"
#include "scheduler/control/requests/await.h"
#include "scheduler/control/requests/create.h"
#include "scheduler/control/requests/snapshots.h"
#include "scheduler/core/allowance.h"
#include "scheduler/core/spec.h"
#include "scheduler/mailbox/mailbox.h"
#include "scheduler/state/runners/snapshots.h"

#define LIMIT_ANCESTORS 1000

typedef struct {
    RunnerHandle *parent;
    const Api__ForkRunnerRequest *request;
} Forking;

/* Whichever snapshot is chosen, the fork commits only while the garbage collector has to keep it. */
static const Stored__Snapshot *choose_snapshot(RunnerChange *change, const Stored__Runner *parent,
                                               int64_t revision, uint64_t id, GError **error)
{
    const Stored__Snapshot *newest = snapshot_newest(parent);
    const Stored__Snapshot *snapshot =
        snapshot_hold(change->context, parent, id ? id : newest->id, change->txn, change->arena, error);
    if (id || !error_is(*error, ERR_NOT_FOUND))
        return snapshot;
    g_clear_error(error);
    txn_require(change->txn, key_named(change->arena, KEYS_RUNNERS, parent->tenant, parent->name), revision);
    return newest;
}

static gboolean inherit_log(RunnerChange *change, const Stored__Runner *parent, uint64_t seq, GError **error)
{
    Stored__Runner *runner = &change->runner;
    for (size_t i = 0, covered = 0; covered < seq; i++) {
        Stored__Ancestor *ancestor = message_new(change->arena, &stored__ancestor__descriptor);
        ancestor->id = i < parent->n_ancestors ? parent->ancestors[i]->id : parent->id;
        ancestor->last_seq = covered =
            i < parent->n_ancestors ? MIN(parent->ancestors[i]->last_seq, seq) : seq;
        message_append(change->arena, runner, ancestors, ancestor);
    }
    change->mailbox.last_seq = change->mailbox.archived_seq = seq;
    return runner->n_ancestors <= LIMIT_ANCESTORS ||
           fail(error, ERR_EXHAUSTED, "runner \"%s\" ends a chain of %d forks, which is the limit",
                parent->name, LIMIT_ANCESTORS);
}

static gboolean inherit_settings(RunnerChange *change, const Stored__Runner *parent,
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

static gboolean fill_fork(RunnerChange *change, void *arg, GError **error)
{
    const Forking *forking = arg;
    g_autoptr(RunnerView) view = runner_read(forking->parent, error);
    if (!view || !check_not_deleting(view->runner, error) ||
        !lifecycle_check_not_ephemeral(view->runner, "be forked", error))
        return FALSE;
    const Stored__Runner *parent = message_clone(change->arena, view->runner);
    const Stored__Snapshot *snapshot =
        choose_snapshot(change, parent, view->runner_revision, forking->request->snapshot, error);
    if (!snapshot || !inherit_settings(change, parent, forking->request, error) ||
        !swap_follow_at_start(change, error) || !inherit_log(change, parent, snapshot->log_seq, error))
        return FALSE;
    if (!view_replace(&view, log_share(forking->parent, parent->id, snapshot->log_seq, error)))
        return FALSE;

    /* The fork's inputs are numbered on from those in the log that it inherits. */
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

RunnerView *runner_fork(RunnerHandle *parent, RunnerHandle *handle, const Api__ForkRunnerRequest *request,
                        GError **error)
{
    /* With the parent's own name, the answer must not tell more of that runner than the caller may see. */
    gboolean has_parents_name = g_str_equal(handle->name, parent->name);
    g_autoptr(RunnerView) earlier =
        runner_find_created(has_parents_name ? parent : handle, request->idempotency_key, error);
    if (*error)
        return NULL;
    if (has_parents_name) {
        error_set(error, ERR_INVALID, "a fork needs a name of its own");
        return NULL;
    }
    if (!earlier && !request->snapshot && !runner_store_disk(parent, error))
        return NULL;
    CreateOptions options = {
        .idempotency_key = request->idempotency_key,
        .node = request->node,
        .fill = fill_fork,
        .arg = &(Forking){ .parent = parent, .request = request },
    };
    return runner_create(handle, &options, error);
}
