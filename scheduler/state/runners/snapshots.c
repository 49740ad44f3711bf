#include "scheduler/state/runners/snapshots.h"

#include "common/store/layout.h"

#define LIMIT_MANUAL_SNAPSHOTS 1000
#define KEPT_UNDO_SNAPSHOTS 10

static void mark_for_gc(RunnerChange *change, const char *prefix)
{
    Stored__PendingGc gc_mark = STORED__PENDING_GC__INIT;
    gc_mark.version = FORMAT_VERSION;
    gc_mark.tenant = change->runner.tenant;
    gc_mark.family = change->runner.family;
    gc_mark.time_us = g_get_real_time();
    txn_put(change->txn, key_of_member(change->arena, prefix, &change->runner), &gc_mark, 0);
}

Stored__Snapshot *snapshot_at(const Stored__Snapshot *snapshot, const Stored__Mailbox *mailbox, Arena *arena)
{
    Stored__Snapshot *copy = arena_copy(arena, snapshot, sizeof *snapshot);
    copy->log_seq = mailbox->last_seq;
    copy->replay = mailbox->replay;
    copy->n_replay = mailbox->n_replay;
    copy->time_us = g_get_real_time();
    return copy;
}

const Stored__Snapshot *snapshot_newest(const Stored__Runner *runner)
{
    static const Stored__Snapshot empty_disk = STORED__SNAPSHOT__INIT;
    return runner->snapshot ? runner->snapshot : &empty_disk;
}

/* Replaces a list of ids, and returns whether `removed` was in it. `added` may be zero. */
static gboolean change_ids(uint64_t **list, size_t *length, uint64_t removed, uint64_t added, Arena *arena)
{
    uint64_t *ids = arena_array(arena, uint64_t, *length + 1);
    size_t count = 0;
    for (size_t i = 0; i < *length; i++)
        if ((*list)[i] != removed)
            ids[count++] = (*list)[i];
    gboolean found = count < *length;
    ids[count] = added;
    *list = ids;
    *length = count + (added != 0);
    return found;
}

static gboolean change_automatic(RunnerChange *change, uint64_t removed, uint64_t added)
{
    Stored__Runner *runner = &change->runner;
    return change_ids(&runner->automatic_snapshots, &runner->n_automatic_snapshots, removed, added,
                      change->arena);
}

static void drop_record(RunnerChange *change, uint64_t id)
{
    Stored__Runner *runner = &change->runner;
    runner->manual_snapshots -= !change_automatic(change, id, 0);
    change_ids(&runner->undo_snapshots, &runner->n_undo_snapshots, id, 0, change->arena);
    runner->last_undo_snapshot = runner->last_undo_snapshot == id ? 0 : runner->last_undo_snapshot;
    txn_delete(change->txn, key_of_snapshot(change->arena, runner, id), NULL);
}

/* Drops the oldest of the ids that no rewind is about to need. */
static void drop_oldest(RunnerChange *change, const uint64_t *ids, size_t count)
{
    size_t index = ids[0] == change->runner.rewind_target;
    if (index < count)
        drop_record(change, ids[index]);
}

static void put_as_newest(RunnerChange *change, const Stored__Snapshot *snapshot, uint64_t id,
                          gboolean manual)
{
    Stored__Snapshot *record = change->runner.snapshot =
        arena_copy(change->arena, snapshot, sizeof *snapshot);
    record->version = FORMAT_VERSION;
    record->tenant = change->runner.tenant;
    record->id = id;
    record->manual = manual;
    record->image = record->ref ? record->image : change->runner.image; /* An empty disk fits any. */
    record->time_us = record->time_us ? record->time_us : g_get_real_time();
    txn_put(change->txn, key_of_snapshot(change->arena, &change->runner, id), record, 0);
}

void snapshot_add(RunnerChange *change, const Stored__Snapshot *snapshot)
{
    Stored__Runner *runner = &change->runner;
    /* If the limit has been lowered, one more goes each time, which keeps the transaction small. */
    for (int i = 0; i < 2 && runner->n_automatic_snapshots >= MAX(runner->spec->keep_snapshots, 1); i++)
        drop_oldest(change, runner->automatic_snapshots, runner->n_automatic_snapshots);
    change_automatic(change, 0, ++runner->last_snapshot_id);
    put_as_newest(change, snapshot, runner->last_snapshot_id, FALSE);
}

gboolean snapshot_is_committed(const Stored__Runner *runner, const Stored__Snapshot *uploaded)
{
    return uploaded->upload && snapshot_newest(runner)->upload == uploaded->upload;
}

/* A snapshot that is no different from the newest must not push out an older one. */
static gboolean renew_newest(RunnerChange *change, const Stored__Snapshot *uploaded)
{
    const Stored__Runner *runner = &change->runner;
    Stored__Snapshot renewed = *snapshot_newest(runner);
    if (!renewed.ref || !g_str_equal(renewed.ref->map, uploaded->ref->map) ||
        renewed.log_seq != uploaded->log_seq || !runner->n_automatic_snapshots ||
        runner->automatic_snapshots[runner->n_automatic_snapshots - 1] != renewed.id)
        return FALSE;
    renewed.upload = uploaded->upload;
    renewed.code = uploaded->code;
    renewed.time_us = uploaded->time_us;
    put_as_newest(change, &renewed, renewed.id, FALSE);
    return TRUE;
}

gboolean snapshot_commit(RunnerChange *change, const Stored__Snapshot *uploaded, GError **error)
{
    const Stored__Runner *runner = &change->runner;
    const Stored__SnapshotRef *ref = uploaded->ref, *parent = snapshot_newest(runner)->ref;
    if (snapshot_is_committed(runner, uploaded))
        return TRUE;
    if (uploaded->upload != runner->upload)
        return fail(error, ERR_ABORTED, "upload %" PRIu64 " is not the open one", uploaded->upload);
    g_autofree char *prefix = layout_upload(runner->tenant, runner->family, runner->id, runner->upload);
    if (!ref || uploaded->log_seq > change->mailbox.last_seq ||
        !(g_str_has_prefix(ref->map, prefix) || (parent && g_str_equal(ref->map, parent->map))))
        return fail(error, ERR_INVALID, "the snapshot is neither of its upload nor the same as its parent");
    Stored__Snapshot complete = *uploaded;
    complete.image = runner->image;
    change->runner.set_aside_disk = "";
    if (!renew_newest(change, uploaded))
        snapshot_add(change, &complete);
    mark_for_gc(change, KEYS_GC_PENDING);
    return TRUE;
}

void snapshot_abandon_upload(RunnerChange *change)
{
    if (change->runner.upload != snapshot_newest(&change->runner)->upload)
        mark_for_gc(change, KEYS_GC_PENDING);
}

gboolean snapshot_check_room(const Stored__Runner *runner, GError **error)
{
    return runner->manual_snapshots < LIMIT_MANUAL_SNAPSHOTS ||
           fail(error, ERR_EXHAUSTED, "runner \"%s\" has its limit of %d manual snapshots; delete one",
                runner->name, LIMIT_MANUAL_SNAPSHOTS);
}

static const Stored__Snapshot *pin(RunnerChange *change)
{
    Stored__Runner *runner = &change->runner;
    const Stored__Snapshot *newest = snapshot_newest(runner);
    runner->manual_snapshots++;
    put_as_newest(change, newest,
                  change_automatic(change, newest->id, 0) ? newest->id : ++runner->last_snapshot_id, TRUE);
    return runner->snapshot;
}

const Stored__Snapshot *snapshot_keep(RunnerChange *change, GError **error)
{
    return snapshot_check_room(&change->runner, error) ? pin(change) : NULL;
}

/* These are few, so they need no room below the limit. */
uint64_t snapshot_keep_for_undo(RunnerChange *change)
{
    Stored__Runner *runner = &change->runner;
    if (snapshot_newest(runner)->id == runner->rewind_target)
        return runner->last_undo_snapshot = runner->rewind_target;
    if (runner->n_undo_snapshots >= KEPT_UNDO_SNAPSHOTS)
        drop_oldest(change, runner->undo_snapshots, runner->n_undo_snapshots);
    uint64_t id = pin(change)->id;
    change_ids(&runner->undo_snapshots, &runner->n_undo_snapshots, 0, id, change->arena);
    return runner->last_undo_snapshot = id;
}

void snapshot_return_to(RunnerChange *change, const Stored__Snapshot *snapshot)
{
    change->runner.snapshot = (Stored__Snapshot *)snapshot;
    change->runner.image = snapshot->image;
    change->runner.next_image = NULL;
    change->runner.rebase_snapshot = 0;
    mark_for_gc(change, KEYS_GC_PENDING);
}

const Stored__Snapshot *snapshot_hold(const SchedulerContext *context, const Stored__Runner *runner,
                                      uint64_t id, Txn *txn, Arena *arena, GError **error)
{
    int64_t revision = 0;
    const char *key = key_of_snapshot(arena, runner, id);
    const Stored__Snapshot *snapshot =
        etcd_get_with_revision(context->etcd, key, &stored__snapshot__descriptor, &revision, arena, error);
    if (snapshot)
        txn_require(txn, key, revision);
    else if (!*error)
        error_set(error, ERR_NOT_FOUND,
                  "runner \"%s\" has no snapshot %" PRIu64 "; see `torpor snapshot list %s`", runner->name,
                  id, runner->name);
    return snapshot;
}

gboolean snapshot_delete(RunnerChange *change, uint64_t id, GError **error)
{
    if (!snapshot_hold(change->context, &change->runner, id, change->txn, change->arena, error))
        return FALSE;
    drop_record(change, id);
    mark_for_gc(change, KEYS_GC_PENDING);
    return TRUE;
}

void snapshots_erase(RunnerChange *change)
{
    const char *folder = key_of_member(change->arena, KEYS_SNAPSHOTS, &change->runner);
    txn_delete(change->txn, folder, etcd_prefix_end(change->arena, folder));
    mark_for_gc(change, KEYS_GC_URGENT);
}

void snapshots_take_over(RunnerChange *change, const Stored__Runner *original)
{
    const Stored__Snapshot *newest = change->runner.snapshot;
    for (size_t i = 0; newest && i < original->n_automatic_snapshots; i++) {
        if (original->automatic_snapshots[i] == newest->id) {
            change_automatic(change, 0, newest->id);
            put_as_newest(change, newest, newest->id, FALSE);
        }
    }
    mark_for_gc(change, KEYS_GC_PENDING);
}
