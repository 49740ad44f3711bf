#include "scheduler/control/reports/reports.h"

#include "common/store/layout.h"
#include "scheduler/control/reconciler/node_client.h"
#include "scheduler/control/reconciler/reconcile.h"
#include "scheduler/state/runners/snapshots.h"

#define LIMIT_PROBLEM_BYTES 4096

typedef struct {
    const char *node;
    const void *request;
} Report;

static gboolean open_upload(RunnerChange *change, void *arg, GError **error)
{
    const Report *report = arg;
    const Cluster__OpenUploadRequest *request = report->request;
    if (request->upload > change->runner.upload)
        snapshot_abandon_upload(change);
    change->runner.upload = MAX(change->runner.upload, request->upload);
    return session_check(&change->runner, report->node, request->instance, error) &&
           lifecycle_check_not_ephemeral(&change->runner, "have a snapshot", error);
}

Cluster__Upload *report_upload(RunnerHandle *handle, const char *node,
                               const Cluster__OpenUploadRequest *request, Arena *arena, GError **error)
{
    g_autoptr(RunnerView) view =
        runner_change(handle, open_upload, &(Report){ .node = node, .request = request }, error);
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
    upload->key = data_key_of(handle->context, runner, arena, error);
    return upload->key ? upload : NULL;
}

static gboolean commit_snapshot(RunnerChange *change, void *arg, GError **error)
{
    const Report *report = arg;
    const Cluster__CommitSnapshotRequest *request = report->request;
    if (!request->snapshot)
        return fail(error, ERR_INVALID, "the request has no snapshot");
    return session_check(&change->runner, report->node, request->instance, error) &&
           snapshot_commit(change, request->snapshot, error);
}

gboolean report_snapshot(RunnerHandle *handle, const char *node,
                         const Cluster__CommitSnapshotRequest *request, GError **error)
{
    g_autoptr(RunnerView) view =
        runner_change(handle, commit_snapshot, &(Report){ .node = node, .request = request }, error);
    return view != NULL;
}

static gboolean note_idleness(RunnerChange *change, void *arg, GError **error)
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
           lifecycle_apply(
               runner,
               &(Trigger){ .kind = TRIGGER_IDLE, .epoch = runner->epoch, .hibernation = runner->hibernation },
               error);
}

gboolean report_idle(RunnerHandle *handle, const char *node, const Cluster__IdleReport *report,
                     GError **error)
{
    g_autoptr(RunnerView) view =
        runner_change(handle, note_idleness, &(Report){ .node = node, .request = report }, error);
    if (view)
        reconcile_if_due(handle, view);
    return view != NULL;
}

static gboolean note_repair(RunnerChange *change, void *arg, GError **error)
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

gboolean report_repair(RunnerHandle *handle, const char *node, const Cluster__RepairReport *report,
                       GError **error)
{
    g_autoptr(RunnerView) view =
        runner_change(handle, note_repair, &(Report){ .node = node, .request = report }, error);
    return view != NULL;
}
