#include "scheduler/control/reconciler/transition.h"

#include "common/base/text.h"
#include "proto/limits.h"
#include "scheduler/state/runners/snapshots.h"

typedef struct {
    const char *id;
    const Trigger *trigger;
    /* For a loss: the node's record must still be the one that says so. */
    const char *node_key;
    int64_t node_revision;
} Transition;

/* Only a commit shows that a process has learned why it was started. */
static gboolean has_unreported_start_reason(const RunnerChange *change)
{
    const Stored__Runner *runner = change->before->runner;
    return lifecycle_has_gone_back(runner) && change->mailbox.ready_epoch != runner->epoch;
}

json_t *transition_note_ended_processes(RunnerChange *change, char *const *processes, size_t count)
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
static gboolean finish_hibernation(RunnerChange *change, const Stored__Snapshot *snapshot, GError **error)
{
    if (has_unreported_start_reason(change))
        change->runner.start_reason = change->before->runner->start_reason;
    json_t *ended =
        transition_note_ended_processes(change, snapshot->ended_processes, snapshot->n_ended_processes);
    if (ended && !log_write_system(change, json_pack("{ss so}", "event", "ended", "processes", ended), error))
        return FALSE;
    Stored__Snapshot *stored = snapshot_at(snapshot, &change->mailbox, change->arena);
    stored->n_ended_processes = 0;
    return snapshot_commit(change, stored, error);
}

static gboolean finish_loss(RunnerChange *change, GError **error)
{
    Stored__Runner *runner = &change->runner;
    uint64_t disk_seq = snapshot_newest(runner)->log_seq;
    runner->start_disk_seq =
        has_unreported_start_reason(change) ? MIN(disk_seq, runner->start_disk_seq) : disk_seq;
    runner->wake_wanted |= runner->spec->idle->hibernate_ms == NEVER_MS;
    snapshot_abandon_upload(change);
    return log_write_system(change,
                            json_pack("{ss ss sI sI}", "event", "recovered", "node", runner->last_node, "seq",
                                      (json_int_t)change->mailbox.last_seq, "disk_seq",
                                      (json_int_t)runner->start_disk_seq),
                            error);
}

static gboolean apply_transition(RunnerChange *change, void *arg, GError **error)
{
    const Transition *transition = arg;
    const Trigger *trigger = transition->trigger;
    if (!g_str_equal(change->runner.id, transition->id))
        return fail(error, ERR_NOT_FOUND, "runner \"%s\" has been deleted", change->runner.name);
    if (transition->node_key && change->after_conflict)
        return fail(error, ERR_ABORTED, "the node may be back");
    if (transition->node_key)
        txn_require(change->txn, transition->node_key, transition->node_revision);
    if (!lifecycle_apply(&change->runner, trigger, error))
        return FALSE;
    if (trigger->kind == TRIGGER_UPLOADED)
        return finish_hibernation(change, trigger->snapshot, error);
    if (trigger->kind == TRIGGER_LOST)
        return finish_loss(change, error);
    if (trigger->kind == TRIGGER_START_FAILED)
        return log_write_system(change, json_pack("{ss ss}", "event", "failed", "cause", trigger->problem),
                                error);
    return TRUE;
}

RunnerView *transition_apply(RunnerHandle *handle, const char *id, const Trigger *trigger, GError **error)
{
    return runner_change(handle, apply_transition, &(Transition){ .id = id, .trigger = trigger }, error);
}

RunnerView *transition_apply_node_loss(RunnerHandle *handle, const Stored__Runner *runner,
                                       int64_t node_revision, GError **error)
{
    g_autofree char *node_key = g_strconcat(KEYS_NODES, runner->node, NULL);
    Trigger trigger = { .kind = TRIGGER_LOST, .epoch = runner->epoch, .hibernation = runner->hibernation };
    Transition transition = {
        .id = runner->id, .trigger = &trigger, .node_key = node_key, .node_revision = node_revision
    };
    return runner_change(handle, apply_transition, &transition, error);
}
