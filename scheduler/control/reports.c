#include "scheduler/control/reports.h"

#include "common/store/layout.h"
#include "scheduler/control/reconcile.h"
#include "scheduler/state/snapshots.h"

#define LIMIT_PROBLEM_BYTES 4096

typedef struct {
    const char *node;
    const void *request;
} Report;

static gboolean open_upload(Change *change, void *arg, GError **error)
{
    const Report *report = arg;
    const Cluster__OpenUploadRequest *request = report->request;
    if (request->upload > change->runner.upload)
        snapshot_abandon_upload(change);
    change->runner.upload = MAX(change->runner.upload, request->upload);
    return session_check(&change->runner, report->node, request->instance, error) &&
           lifecycle_check_lasting(&change->runner, "have a snapshot", error);
}

Cluster__Upload *report_upload(Entry *entry, const char *node, const Cluster__OpenUploadRequest *request,
                               Arena *arena, GError **error)
{
    g_autoptr(View) view = entry_change(entry, open_upload, &(Report){ node, request }, error);
    if (!view)
        return NULL;
    const Stored__Runner *runner = view->runner;
    Stored__Snapshot snapshot = STORED__SNAPSHOT__INIT;
    snapshot.upload = runner->upload;
    snapshot.code = runner->swap ? "" : runner->spec->code;
    snapshot.ref = snapshot_newest(runner)->ref;
    Cluster__Upload *upload = message_new(arena, &cluster__upload__descriptor);
    upload->snapshot = message_clone(arena, snapshot_at(&snapshot, view->mailbox, arena));
    upload->prefix =
        arena_take(arena, layout_upload(runner->tenant, runner->family, runner->id, runner->upload));
    upload->key = data_key_of(entry->region, runner, arena, error);
    return upload->key ? upload : NULL;
}

static gboolean commit_snapshot(Change *change, void *arg, GError **error)
{
    const Report *report = arg;
    const Cluster__CommitSnapshotRequest *request = report->request;
    if (!request->snapshot)
        return fail(error, ERR_INVALID, "the request has no snapshot");
    return session_check(&change->runner, report->node, request->instance, error) &&
           snapshot_commit(change, request->snapshot, error);
}

gboolean report_snapshot(Entry *entry, const char *node, const Cluster__CommitSnapshotRequest *request,
                         GError **error)
{
    g_autoptr(View) view = entry_change(entry, commit_snapshot, &(Report){ node, request }, error);
    return view != NULL;
}

static gboolean note_idleness(Change *change, void *arg, GError **error)
{
    const Report *call = arg;
    const Cluster__IdleReport *report = call->request;
    Stored__Runner *runner = &change->runner;
    if (strlen(report->problem) > LIMIT_PROBLEM_BYTES)
        return fail(error, ERR_INVALID, "the problem's text is too long");
    if (!session_check(runner, call->node, report->instance, error))
        return FALSE;
    runner->frozen = report->frozen;
    runner->node_problem = report->problem;
    return !report->hibernate || runner->state != STATE_RUNNING || runner->swap ||
           mailbox_pending(&change->mailbox) ||
           lifecycle_apply(runner, &(Cause){ CAUSE_IDLE, runner->epoch, runner->hibernation }, error);
}

gboolean report_idle(Entry *entry, const char *node, const Cluster__IdleReport *report, GError **error)
{
    g_autoptr(View) view = entry_change(entry, note_idleness, &(Report){ node, report }, error);
    if (view)
        reconcile_if_due(entry, view);
    return view != NULL;
}

static gboolean note_repair(Change *change, void *arg, GError **error)
{
    const Report *call = arg;
    const Cluster__RepairReport *report = call->request;
    if (strlen(report->cause) > LIMIT_PROBLEM_BYTES)
        return fail(error, ERR_INVALID, "the cause's text is too long");
    return session_check(&change->runner, call->node, report->instance, error) &&
           log_write_system(
               change,
               json_pack("{ss ss ss}", "event", "disk_repaired", "node", call->node, "cause", report->cause),
               error);
}

gboolean report_repair(Entry *entry, const char *node, const Cluster__RepairReport *report, GError **error)
{
    g_autoptr(View) view = entry_change(entry, note_repair, &(Report){ node, report }, error);
    return view != NULL;
}
