#include "scheduler/server/uplink.h"

#include "proto/limits.h"
#include "scheduler/audit/trail.h"
#include "scheduler/control/heartbeat.h"
#include "scheduler/control/reconcile.h"
#include "scheduler/control/reports.h"
#include "scheduler/control/swaps.h"
#include "scheduler/mailbox/mailbox.h"
#include "scheduler/secrets/budget.h"
#include "scheduler/secrets/lending.h"
#include "scheduler/secrets/tokens.h"
#include "scheduler/server/api_trust.h"

#define START_PATIENCE_MS 5000
/* A watch lasts as long as its runner is awake. The rest of the port is for heartbeats and other short calls.
 */
#define LIMIT_WATCHES (RPC_LIMIT_CALLS - 2000)

static const Cluster__Empty empty = CLUSTER__EMPTY__INIT;

static Entry *open_entry(Region *region, const Cluster__Instance *instance, GError **error)
{
    return instance_check(instance, error) ? entry_open(region, instance->tenant, instance->name) : NULL;
}

static gboolean gone_is_aborted(GError **error)
{
    if (error_is(*error, ERR_NOT_FOUND))
        error_recode(error, ERR_ABORTED);
    return FALSE;
}

/* A node calls as soon as it has started a runner, which is a moment before the scheduler has recorded that.
 */
static View *await_live(Entry *entry, const char *node, const Cluster__Instance *instance, GError **error)
{
    g_autoptr(View) view = entry_read(entry, error);
    int64_t deadline = deadline_in(START_PATIENCE_MS);
    while (!*error && view->runner->state == STATE_STARTING && view->runner->epoch == instance->epoch &&
           *view->runner->node) {
        if (deadline_passed(deadline))
            error_set(error, ERR_UNAVAILABLE, "the start has not been recorded yet");
        else
            entry_await(entry, &view, deadline, error);
    }
    gone_is_aborted(error);
    return !*error && session_check(view->runner, node, instance, error) ? g_steal_pointer(&view) : NULL;
}

static gboolean heartbeat(RpcCall *call, void *region, GError **error)
{
    Cluster__HeartbeatResponse response = CLUSTER__HEARTBEAT_RESPONSE__INIT;
    return heartbeat_answer(region, rpc_caller(call), rpc_request(call), &response, rpc_arena(call), error) &&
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

static gboolean send_replay(RpcCall *call, Entry *entry, const View *view, GError **error)
{
    g_autoptr(LogReader) reader =
        log_reader_new(entry, view->runner->id, KIND_BIT(KIND(CHECKPOINT)) | KIND_BIT(KIND(DELTA)));
    for (size_t i = 0; i < view->mailbox->n_replay; i++)
        if (!send_span(call, reader, view->mailbox->replay[i], error))
            return FALSE;
    return TRUE;
}

static gboolean begin_session(RpcCall *call, void *region, GError **error)
{
    const Cluster__BeginSessionRequest *request = rpc_request(call);
    const Cluster__Instance *instance = request->instance;
    Cluster__Live live = CLUSTER__LIVE__INIT;
    Cluster__BeginSessionResponse response = CLUSTER__BEGIN_SESSION_RESPONSE__INIT;
    response.live = &live;
    g_autoptr(Entry) entry = open_entry(region, instance, error);
    g_autoptr(View) before = entry ? await_live(entry, rpc_caller(call), instance, error) : NULL;
    g_autoptr(View) view = before ? session_begin(entry, rpc_caller(call), request, &live, error) : NULL;
    return (view && rpc_send(call, &response, error) && send_replay(call, entry, view, error)) ||
           gone_is_aborted(error);
}

/* `sent` is the front that the node has. */
static gboolean send_front(RpcCall *call, Region *region, const View *view, Cluster__InboxFront *sent,
                           GError **error)
{
    const Stored__Mailbox *mailbox = view->mailbox;
    if (!mailbox_pending(mailbox) ||
        (sent->input == mailbox->ended_input + 1 && sent->cancelled == mailbox->front_cancelled))
        return TRUE;
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) cause = NULL;
    if (inbox_read_front(region, view, sent, arena, &cause))
        return rpc_send(call, sent, error);
    return error_is(cause, ERR_ABORTED) /* It has ended, so a newer view is coming. */ ||
           fail_with(error, cause);
}

static gboolean follow_inbox(RpcCall *call, void *region, GError **error)
{
    const Cluster__Instance *instance = ((Cluster__WatchInboxRequest *)rpc_request(call))->instance;
    Cluster__InboxFront sent = CLUSTER__INBOX_FRONT__INIT;
    g_autoptr(Entry) entry = open_entry(region, instance, error);
    g_autoptr(View) view = entry ? await_live(entry, rpc_caller(call), instance, error) : NULL;
    while (view && session_check(view->runner, rpc_caller(call), instance, error) &&
           send_front(call, region, view, &sent, error))
        if (!entry_await(entry, &view, FOREVER, error))
            break;
    return gone_is_aborted(error);
}

/* ERR_UNAVAILABLE has the node try its next scheduler. */
static gboolean watch_inbox(RpcCall *call, void *region, GError **error)
{
    static size_t watches;
    if (watches == LIMIT_WATCHES)
        return fail(error, ERR_UNAVAILABLE, "the scheduler serves its limit of %d awake runners",
                    LIMIT_WATCHES);
    watches++;
    gboolean ok = follow_inbox(call, region, error);
    watches--;
    return ok;
}

static gboolean commit(RpcCall *call, void *region, GError **error)
{
    const Cluster__CommitRequest *request = rpc_request(call);
    uint64_t seqs[LIMIT_COMMITS_PER_REQUEST];
    Cluster__CommitResponse response = CLUSTER__COMMIT_RESPONSE__INIT;
    response.seqs = seqs;
    response.n_seqs = request->n_commits;
    g_autoptr(Entry) entry = open_entry(region, request->instance, error);
    return entry && session_commit(entry, rpc_caller(call), request, &response, error) &&
           rpc_reply(call, &response);
}

static gboolean drop_input(RpcCall *call, void *region, GError **error)
{
    const Cluster__DropInputRequest *request = rpc_request(call);
    g_autoptr(Entry) entry = open_entry(region, request->instance, error);
    return entry && session_drop_input(entry, rpc_caller(call), request, error) && rpc_reply(call, &empty);
}

static gboolean log_input(RpcCall *call, void *region, GError **error)
{
    const Cluster__LogInputRequest *request = rpc_request(call);
    g_autoptr(Entry) entry = open_entry(region, request->instance, error);
    return entry && session_log_input(entry, rpc_caller(call), request, error) && rpc_reply(call, &empty);
}

static gboolean end_session(RpcCall *call, void *region, GError **error)
{
    const Cluster__EndSessionRequest *request = rpc_request(call);
    g_autoptr(Entry) entry = open_entry(region, request->instance, error);
    g_autoptr(View) view = entry ? session_end(entry, rpc_caller(call), request, error) : NULL;
    if (view)
        reconcile_if_due(entry, view);
    return view && rpc_reply(call, &empty);
}

static gboolean begin_swap(RpcCall *call, void *region, GError **error)
{
    const Cluster__Instance *instance = rpc_request(call);
    g_autoptr(Entry) entry = open_entry(region, instance, error);
    g_autoptr(View) live = entry ? await_live(entry, rpc_caller(call), instance, error) : NULL;
    const Cluster__SwapPlan *plan =
        live ? swap_begin(entry, rpc_caller(call), instance, rpc_arena(call), error) : NULL;
    return plan ? rpc_reply(call, plan) : gone_is_aborted(error);
}

static gboolean end_swap(RpcCall *call, void *region, GError **error)
{
    const Cluster__EndSwapRequest *request = rpc_request(call);
    g_autoptr(Entry) entry = open_entry(region, request->instance, error);
    return entry && swap_end(entry, rpc_caller(call), request, error) ? rpc_reply(call, &empty)
                                                                      : gone_is_aborted(error);
}

static gboolean keep_output(RpcCall *call, void *region, GError **error)
{
    const Cluster__KeepOutputRequest *request = rpc_request(call);
    g_autoptr(Entry) entry = open_entry(region, request->instance, error);
    return entry && output_store(entry, rpc_caller(call), request, error) ? rpc_reply(call, &empty)
                                                                          : gone_is_aborted(error);
}

static gboolean open_upload(RpcCall *call, void *region, GError **error)
{
    const Cluster__OpenUploadRequest *request = rpc_request(call);
    g_autoptr(Entry) entry = open_entry(region, request->instance, error);
    const Cluster__Upload *upload =
        entry ? report_upload(entry, rpc_caller(call), request, rpc_arena(call), error) : NULL;
    return upload ? rpc_reply(call, upload) : gone_is_aborted(error);
}

static gboolean commit_snapshot(RpcCall *call, void *region, GError **error)
{
    const Cluster__CommitSnapshotRequest *request = rpc_request(call);
    g_autoptr(Entry) entry = open_entry(region, request->instance, error);
    return entry && report_snapshot(entry, rpc_caller(call), request, error) ? rpc_reply(call, &empty)
                                                                             : gone_is_aborted(error);
}

static gboolean note_idleness(RpcCall *call, void *region, GError **error)
{
    const Cluster__IdleReport *report = rpc_request(call);
    g_autoptr(Entry) entry = open_entry(region, report->instance, error);
    return entry && report_idle(entry, rpc_caller(call), report, error) ? rpc_reply(call, &empty)
                                                                        : gone_is_aborted(error);
}

static gboolean note_repair(RpcCall *call, void *region, GError **error)
{
    const Cluster__RepairReport *report = rpc_request(call);
    g_autoptr(Entry) entry = open_entry(region, report->instance, error);
    return entry && report_repair(entry, rpc_caller(call), report, error) ? rpc_reply(call, &empty)
                                                                          : gone_is_aborted(error);
}

static View *read_live(RpcCall *call, Region *region, const Cluster__Instance *instance, GError **error)
{
    g_autoptr(Entry) entry = open_entry(region, instance, error);
    return entry ? await_live(entry, rpc_caller(call), instance, error) : NULL;
}

static gboolean get_grant(RpcCall *call, void *region, GError **error)
{
    g_autoptr(View) view = read_live(call, region, rpc_request(call), error);
    return view && rpc_reply(call, token_grant(region, view->runner, rpc_arena(call)));
}

static gboolean borrow(RpcCall *call, void *region, GError **error)
{
    const Cluster__BorrowRequest *request = rpc_request(call);
    g_autoptr(View) view = read_live(call, region, request->instance, error);
    const Cluster__Loan *loan = view ? lend(region, view->runner, request, rpc_arena(call), error) : NULL;
    return loan && rpc_reply(call, loan);
}

static gboolean charge(RpcCall *call, void *region, GError **error)
{
    return budget_charge(region, rpc_caller(call), rpc_request(call), error) && rpc_reply(call, &empty);
}

static gboolean append_audit(RpcCall *call, void *region, GError **error)
{
    return trail_append_from(region, rpc_caller(call), rpc_request(call), error) && rpc_reply(call, &empty);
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
    { "Borrow", borrow },
    { "Charge", charge },
    { "AppendAudit", append_audit },
    { NULL },
};
