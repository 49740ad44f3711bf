#include "scheduler/server/internal_api/uplink.h"

#include "proto/limits.h"
#include "scheduler/audit/audit_log.h"
#include "scheduler/control/reconciler/reconcile.h"
#include "scheduler/control/reports/heartbeat.h"
#include "scheduler/control/reports/reports.h"
#include "scheduler/control/reports/swap_reports.h"
#include "scheduler/mailbox/mailbox.h"
#include "scheduler/secrets/budget.h"
#include "scheduler/secrets/secret_lease.h"
#include "scheduler/secrets/tokens.h"
#include "scheduler/server/calls/api.h"

#define START_TIMEOUT_MS 5000
/* A watch lasts as long as its runner is awake. The rest of the port is for heartbeats and other short calls.
 */
#define LIMIT_WATCHES (RPC_LIMIT_CALLS - 2000)

static const Cluster__Empty empty = CLUSTER__EMPTY__INIT;

static RunnerHandle *open_instance(SchedulerContext *context, const Cluster__Instance *instance,
                                   GError **error)
{
    return instance_check(instance, error)
               ? runner_open(context, instance->tenant, instance->name, SCOPE_ALL_RUNNERS)
               : NULL;
}

static gboolean gone_is_aborted(GError **error)
{
    if (error_is(*error, ERR_NOT_FOUND))
        error_recode(error, ERR_ABORTED);
    return FALSE;
}

/* A node calls as soon as it has started a runner, which is a moment before the scheduler has recorded that.
 */
static RunnerView *await_live(RunnerHandle *handle, const char *node, const Cluster__Instance *instance,
                              GError **error)
{
    g_autoptr(RunnerView) view = runner_read(handle, error);
    int64_t deadline = deadline_in(START_TIMEOUT_MS);
    while (!*error && view->runner->state == STATE_STARTING && view->runner->epoch == instance->epoch &&
           *view->runner->node) {
        if (deadline_passed(deadline))
            error_set(error, ERR_UNAVAILABLE, "the start has not been recorded yet");
        else
            runner_await_change(handle, &view, deadline, error);
    }
    gone_is_aborted(error);
    return !*error && session_check(view->runner, node, instance, error) ? g_steal_pointer(&view) : NULL;
}

static gboolean heartbeat(RpcCall *call, void *context, GError **error)
{
    Cluster__HeartbeatResponse response = CLUSTER__HEARTBEAT_RESPONSE__INIT;
    return heartbeat_answer(context, rpc_caller(call), rpc_request(call), &response, rpc_arena(call),
                            error) &&
           rpc_reply(call, &response);
}

static gboolean send_span(RpcCall *call, LogReader *reader, const Stored__Span *span, GError **error)
{
    for (uint64_t seq = span->first_seq; seq <= span->last_seq;) {
        Events found;
        if (!coro_check(error) || !log_read(reader, &seq, span->last_seq, &found, error))
            return FALSE;
        Cluster__BeginSessionResponse response = CLUSTER__BEGIN_SESSION_RESPONSE__INIT;
        response.events = found.events;
        response.n_events = found.n_events;
        if (found.n_events && !rpc_send(call, &response, error))
            return FALSE;
    }
    return TRUE;
}

static gboolean send_replay(RpcCall *call, RunnerHandle *handle, const RunnerView *view, GError **error)
{
    g_autoptr(LogReader) reader =
        log_reader_new(handle, view->runner->id, KIND_BIT(KIND(CHECKPOINT)) | KIND_BIT(KIND(DELTA)));
    for (size_t i = 0; i < view->mailbox->n_replay; i++)
        if (!send_span(call, reader, view->mailbox->replay[i], error))
            return FALSE;
    return TRUE;
}

static gboolean begin_session(RpcCall *call, void *context, GError **error)
{
    const Cluster__BeginSessionRequest *request = rpc_request(call);
    const Cluster__Instance *instance = request->instance;
    Cluster__Live live = CLUSTER__LIVE__INIT;
    Cluster__BeginSessionResponse response = CLUSTER__BEGIN_SESSION_RESPONSE__INIT;
    response.live = &live;
    g_autoptr(RunnerHandle) handle = open_instance(context, instance, error);
    g_autoptr(RunnerView) before = handle ? await_live(handle, rpc_caller(call), instance, error) : NULL;
    g_autoptr(RunnerView) view =
        before ? session_begin(handle, rpc_caller(call), request, &live, error) : NULL;
    return (view && rpc_send(call, &response, error) && send_replay(call, handle, view, error)) ||
           gone_is_aborted(error);
}

/* `sent` is the front that the node has. */
static gboolean send_front(RpcCall *call, SchedulerContext *context, const RunnerView *view,
                           Cluster__InboxFront *sent, GError **error)
{
    const Stored__Mailbox *mailbox = view->mailbox;
    if (!mailbox_pending(mailbox) ||
        (sent->input == mailbox->ended_input + 1 && sent->cancelled == mailbox->front_cancelled))
        return TRUE;
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) cause = NULL;
    if (inbox_read_front(context, view, sent, arena, &cause))
        return rpc_send(call, sent, error);
    return error_is(cause, ERR_ABORTED) /* It has ended, so a newer view is coming. */ ||
           fail_with(error, cause);
}

static gboolean follow_inbox(RpcCall *call, void *context, GError **error)
{
    const Cluster__Instance *instance = ((Cluster__WatchInboxRequest *)rpc_request(call))->instance;
    Cluster__InboxFront sent = CLUSTER__INBOX_FRONT__INIT;
    g_autoptr(RunnerHandle) handle = open_instance(context, instance, error);
    g_autoptr(RunnerView) view = handle ? await_live(handle, rpc_caller(call), instance, error) : NULL;
    while (view && session_check(view->runner, rpc_caller(call), instance, error) &&
           send_front(call, context, view, &sent, error))
        if (!runner_await_change(handle, &view, FOREVER, error))
            break;
    return gone_is_aborted(error);
}

/* ERR_UNAVAILABLE has the node try its next scheduler. */
static gboolean watch_inbox(RpcCall *call, void *context, GError **error)
{
    static size_t watches;
    if (watches == LIMIT_WATCHES)
        return fail(error, ERR_UNAVAILABLE, "the scheduler serves its limit of %d awake runners",
                    LIMIT_WATCHES);
    watches++;
    gboolean ok = follow_inbox(call, context, error);
    watches--;
    return ok;
}

static gboolean commit(RpcCall *call, void *context, GError **error)
{
    const Cluster__CommitRequest *request = rpc_request(call);
    uint64_t seqs[LIMIT_COMMITS_PER_REQUEST];
    Cluster__CommitResponse response = CLUSTER__COMMIT_RESPONSE__INIT;
    response.seqs = seqs;
    response.n_seqs = request->n_commits;
    g_autoptr(RunnerHandle) handle = open_instance(context, request->instance, error);
    return handle && session_commit(handle, rpc_caller(call), request, &response, error) &&
           rpc_reply(call, &response);
}

static gboolean drop_input(RpcCall *call, void *context, GError **error)
{
    const Cluster__DropInputRequest *request = rpc_request(call);
    g_autoptr(RunnerHandle) handle = open_instance(context, request->instance, error);
    return handle && session_drop_input(handle, rpc_caller(call), request, error) && rpc_reply(call, &empty);
}

static gboolean log_input(RpcCall *call, void *context, GError **error)
{
    const Cluster__LogInputRequest *request = rpc_request(call);
    g_autoptr(RunnerHandle) handle = open_instance(context, request->instance, error);
    return handle && session_log_input(handle, rpc_caller(call), request, error) && rpc_reply(call, &empty);
}

static gboolean end_session(RpcCall *call, void *context, GError **error)
{
    const Cluster__EndSessionRequest *request = rpc_request(call);
    g_autoptr(RunnerHandle) handle = open_instance(context, request->instance, error);
    g_autoptr(RunnerView) view = handle ? session_end(handle, rpc_caller(call), request, error) : NULL;
    if (view)
        reconcile_if_due(handle, view);
    return view && rpc_reply(call, &empty);
}

static gboolean begin_swap(RpcCall *call, void *context, GError **error)
{
    const Cluster__Instance *instance = rpc_request(call);
    g_autoptr(RunnerHandle) handle = open_instance(context, instance, error);
    g_autoptr(RunnerView) live = handle ? await_live(handle, rpc_caller(call), instance, error) : NULL;
    const Cluster__SwapPlan *plan =
        live ? swap_begin(handle, rpc_caller(call), instance, rpc_arena(call), error) : NULL;
    return plan ? rpc_reply(call, plan) : gone_is_aborted(error);
}

static gboolean end_swap(RpcCall *call, void *context, GError **error)
{
    const Cluster__EndSwapRequest *request = rpc_request(call);
    g_autoptr(RunnerHandle) handle = open_instance(context, request->instance, error);
    return handle && swap_end(handle, rpc_caller(call), request, error) ? rpc_reply(call, &empty)
                                                                        : gone_is_aborted(error);
}

static gboolean keep_output(RpcCall *call, void *context, GError **error)
{
    const Cluster__KeepOutputRequest *request = rpc_request(call);
    g_autoptr(RunnerHandle) handle = open_instance(context, request->instance, error);
    return handle && output_store(handle, rpc_caller(call), request, error) ? rpc_reply(call, &empty)
                                                                            : gone_is_aborted(error);
}

static gboolean open_upload(RpcCall *call, void *context, GError **error)
{
    const Cluster__OpenUploadRequest *request = rpc_request(call);
    g_autoptr(RunnerHandle) handle = open_instance(context, request->instance, error);
    const Cluster__Upload *upload =
        handle ? report_upload(handle, rpc_caller(call), request, rpc_arena(call), error) : NULL;
    return upload ? rpc_reply(call, upload) : gone_is_aborted(error);
}

static gboolean commit_snapshot(RpcCall *call, void *context, GError **error)
{
    const Cluster__CommitSnapshotRequest *request = rpc_request(call);
    g_autoptr(RunnerHandle) handle = open_instance(context, request->instance, error);
    return handle && report_snapshot(handle, rpc_caller(call), request, error) ? rpc_reply(call, &empty)
                                                                               : gone_is_aborted(error);
}

static gboolean note_idleness(RpcCall *call, void *context, GError **error)
{
    const Cluster__IdleReport *report = rpc_request(call);
    g_autoptr(RunnerHandle) handle = open_instance(context, report->instance, error);
    return handle && report_idle(handle, rpc_caller(call), report, error) ? rpc_reply(call, &empty)
                                                                          : gone_is_aborted(error);
}

static gboolean note_repair(RpcCall *call, void *context, GError **error)
{
    const Cluster__RepairReport *report = rpc_request(call);
    g_autoptr(RunnerHandle) handle = open_instance(context, report->instance, error);
    return handle && report_repair(handle, rpc_caller(call), report, error) ? rpc_reply(call, &empty)
                                                                            : gone_is_aborted(error);
}

static RunnerView *read_live(RpcCall *call, SchedulerContext *context, const Cluster__Instance *instance,
                             GError **error)
{
    g_autoptr(RunnerHandle) handle = open_instance(context, instance, error);
    return handle ? await_live(handle, rpc_caller(call), instance, error) : NULL;
}

static gboolean get_grant(RpcCall *call, void *context, GError **error)
{
    g_autoptr(RunnerView) view = read_live(call, context, rpc_request(call), error);
    return view && rpc_reply(call, token_grant(context, view->runner, rpc_arena(call)));
}

static gboolean get_secret(RpcCall *call, void *context, GError **error)
{
    const Cluster__BorrowRequest *request = rpc_request(call);
    g_autoptr(RunnerView) view = read_live(call, context, request->instance, error);
    const Cluster__SecretLease *lease =
        view ? secret_lease_issue(context, view->runner, request, rpc_arena(call), error) : NULL;
    return lease && rpc_reply(call, lease);
}

static gboolean charge(RpcCall *call, void *context, GError **error)
{
    return budget_charge(context, rpc_caller(call), rpc_request(call), error) && rpc_reply(call, &empty);
}

static gboolean append_audit(RpcCall *call, void *context, GError **error)
{
    return audit_log_append_from(context, rpc_caller(call), rpc_request(call), error) &&
           rpc_reply(call, &empty);
}

const RpcRoute uplink_routes[] = {
    { "Heartbeat", heartbeat },
    { "RenewCertificate", api_renew_certificate },
    { "BeginSession", begin_session },
    { "WatchInbox", watch_inbox },
    { "Commit", commit },
    { "DropInput", drop_input },
    { "LogInput", log_input },
    { "EndSession", end_session },
    { "BeginSwap", begin_swap },
    { "EndSwap", end_swap },
    { "KeepOutput", keep_output },
    { "OpenUpload", open_upload },
    { "CommitSnapshot", commit_snapshot },
    { "ReportIdle", note_idleness },
    { "ReportRepair", note_repair },
    { "GetGrant", get_grant },
    { "Borrow", get_secret },
    { "Charge", charge },
    { "AppendAudit", append_audit },
    { NULL },
};
