#include "scheduler/core/fence.h"
#include "scheduler/core/release.h"
#include "scheduler/mailbox/mailbox_internal.h"
#include "scheduler/state/runners/snapshots.h"
#include "scheduler/state/tenants/space.h"

#define CRASHES_TO_SET_ASIDE 5
/* While the store is unreachable no tail can be archived, so runners are held back before etcd fills. */
#define LIMIT_TAIL_BYTES (32 * MIB)
#define LIMIT_REQUEST_EVENTS (2 * LIMIT_COMMIT_EVENTS)
#define LIMIT_EXIT_TEXT_BYTES (32 * KIB)

typedef struct {
    const char *node;
    const void *request;
    void *result;
} Call;

gboolean session_check(const Stored__Runner *runner, const char *node, const Cluster__Instance *instance,
                       GError **error)
{
    return (g_str_equal(runner->id, instance->id) && fence_admits(runner, instance->epoch, node) &&
            lifecycle_is_live(runner)) ||
           fail(error, ERR_ABORTED, "epoch %" PRIu64 " of runner \"%s\" is not live on node %s",
                instance->epoch, runner->name, node);
}

static RunnerView *change_for_node(RunnerHandle *handle, RunnerChangeFunc func, Call *call, GError **error)
{
    RunnerView *view = runner_change(handle, func, call, error);
    if (error_is(*error, ERR_NOT_FOUND))
        error_recode(error, ERR_ABORTED);
    if (view && view->mailbox->tail_bytes >= handle->context->config->seal_size_bytes)
        log_archive_soon(handle);
    return view;
}

void session_fence(Stored__Mailbox *mailbox)
{
    mailbox->session++;
    mailbox->session_commits = mailbox->n_last_commit_seqs = 0;
}

/* Outputs up to the state that the next process is replayed belong to work that it need not do again. After a
 * rewind, that state may be older than the last one that was saved. */
static uint64_t first_abandoned_seq(const Stored__Mailbox *mailbox)
{
    uint64_t state_seq = mailbox->n_replay ? mailbox->replay[mailbox->n_replay - 1]->last_seq : 0;
    return 1 + (mailbox->replay_is_cut ? state_seq : MAX(state_seq, mailbox->saved_seq));
}

/* Whatever has cut a turn short, a new session begins before its input is delivered again. */
static void log_interruption(RunnerChange *change, Stored__StartReason reason)
{
    Stored__Mailbox *mailbox = &change->mailbox;
    uint64_t input = mailbox->ended_input + 1;
    if (!mailbox->front_logged || mailbox->front_cancelled || mailbox->interrupted_input == input)
        return;
    mailbox->interrupted_input = input;
    log_append_json(change, KIND(SYSTEM), input,
                    json_pack("{ss sI sI ss}", "event", "interrupted", "input", (json_int_t)input, "from_seq",
                              (json_int_t)first_abandoned_seq(mailbox), "reason",
                              enum_word(&stored__start_reason__descriptor, reason)));
}

static gboolean begin(RunnerChange *change, void *arg, GError **error)
{
    const Call *call = arg;
    const Stored__Runner *runner = &change->runner;
    const Cluster__BeginSessionRequest *request = call->request;
    Cluster__Live *live = call->result;
    if (!session_check(runner, call->node, request->instance, error))
        return FALSE;
    session_fence(&change->mailbox);
    live->session = change->mailbox.session;
    live->reason = change->mailbox.ready_epoch == runner->epoch ? STORED__START_REASON__START_REASON_RESTARTED
                                                                : runner->start_reason;
    gboolean has_gone_back = live->reason == runner->start_reason && lifecycle_has_gone_back(runner);
    if (request->is_trial && !has_gone_back)
        live->reason = STORED__START_REASON__START_REASON_SWAPPED;
    log_interruption(change, live->reason);
    live->seq = change->mailbox.last_seq;
    live->disk_seq = has_gone_back ? runner->start_disk_seq : live->seq;
    return log_flush(change, error);
}

RunnerView *session_begin(RunnerHandle *handle, const char *node, const Cluster__BeginSessionRequest *request,
                          Cluster__Live *live, GError **error)
{
    return change_for_node(handle, begin, &(Call){ .node = node, .request = request, .result = live }, error);
}

static gboolean check_commits(const Cluster__CommitRequest *request, GError **error)
{
    size_t events = 0;
    for (size_t i = 0; i < request->n_commits; i++) {
        const Cluster__Commit *commit = request->commits[i];
        events += commit->n_events;
        if (strlen(commit->error) > LIMIT_EXIT_TEXT_BYTES)
            return fail(error, ERR_INVALID, "the error of an input is too long");
        for (size_t k = 0; k < commit->n_events; k++) {
            const Api__Event *event = commit->events[k];
            if (event->kind < KIND(CHECKPOINT) || event->kind > KIND(OUTPUT) ||
                event->data.len > LIMIT_PAYLOAD_BYTES)
                return fail(error, ERR_INVALID,
                            "an event is of a kind that only Torpor writes, or too large");
        }
    }
    return (request->n_commits <= LIMIT_COMMITS_PER_REQUEST && events <= LIMIT_REQUEST_EVENTS) ||
           fail(error, ERR_INVALID, "the request has too many commits or events");
}

static gboolean is_front(const Stored__Mailbox *mailbox, uint64_t input)
{
    return mailbox_pending(mailbox) && input == mailbox->ended_input + 1;
}

/* Notes the start of a turn, once a process is known to be handling the first pending input. */
static gboolean note_turn(RunnerChange *change, GError **error)
{
    change->mailbox.interrupted_input = 0;
    return inbox_log_front(change, error);
}

/* A command that exits with another status than zero has failed too, but its input counts as handled: clients
 * take their own exit status from that. */
static gboolean acknowledge(RunnerChange *change, const Cluster__Commit *commit, GError **error)
{
    if (change->mailbox.front_cancelled)
        return inbox_end_with(change, commit->input,
                              json_pack("{ss so*}", "status", "cancelled", "exit",
                                        commit->has_exit ? json_integer(commit->exit_status) : NULL),
                              error);
    const char *failure = *commit->error ? commit->error : NULL;
    json_t *outcome = json_pack("{ss ss* so*}", "status", failure ? "failed" : "handled", "error", failure,
                                "exit", commit->has_exit ? json_integer(commit->exit_status) : NULL);
    if (commit->exit_status)
        failure = arena_printf(change->arena, "the command has exited with status %u", commit->exit_status);
    release_note_turn(&change->runner, failure, change->arena);
    return inbox_end_with(change, commit->input, outcome, error);
}

static gboolean apply_commit(RunnerChange *change, const Cluster__Commit *commit, GError **error)
{
    if ((commit->input || commit->ack) && !is_front(&change->mailbox, commit->input))
        return fail(error, ERR_INVALID, "input %" PRIu64 " is not the current one", commit->input);
    if (commit->input && commit->n_events && !note_turn(change, error))
        return FALSE;
    gboolean has_state = FALSE;
    for (size_t i = 0; i < commit->n_events; i++) {
        has_state |= commit->events[i]->kind != KIND(OUTPUT);
        log_append(change, commit->events[i]->kind, commit->input,
                   payload_new(change->arena, commit->events[i]->data));
    }
    if (has_state && commit->input && !commit->ack)
        change->mailbox.saved_seq = change->mailbox.last_seq;
    return !commit->ack || acknowledge(change, commit, error);
}

static gboolean commit_all(RunnerChange *change, void *arg, GError **error)
{
    const Call *call = arg;
    const Cluster__CommitRequest *request = call->request;
    Stored__Mailbox *mailbox = &change->mailbox;
    uint64_t *seqs = ((Cluster__CommitResponse *)call->result)->seqs;
    if (!session_check(&change->runner, call->node, request->instance, error))
        return FALSE;
    uint64_t landed = mailbox->session_commits - request->position;
    if (request->session != mailbox->session || request->position > mailbox->session_commits ||
        landed > mailbox->n_last_commit_seqs)
        return fail(error, ERR_ABORTED, "the session has ended, or the commits are out of turn");

    for (size_t i = 0; i < MIN(landed, request->n_commits); i++)
        seqs[i] = mailbox->last_commit_seqs[mailbox->n_last_commit_seqs - landed + i];
    if (landed >= request->n_commits)
        return TRUE;
    if (mailbox->tail_bytes > space_tail_limit(change->context, change->runner.tenant, LIMIT_TAIL_BYTES))
        return fail(error, ERR_UNAVAILABLE, "the log is waiting for the object store");
    for (size_t i = landed; i < request->n_commits; i++) {
        if (!apply_commit(change, request->commits[i], error))
            return FALSE;
        seqs[i] = mailbox->last_seq;
    }
    mailbox->session_commits = request->position + request->n_commits;
    mailbox->last_commit_seqs = seqs;
    mailbox->n_last_commit_seqs = request->n_commits;
    mailbox->ready_epoch = change->runner.epoch;
    mailbox->last_exit = "";
    release_note_commit(&change->runner);
    return (!request->snapshot ||
            snapshot_commit(change, snapshot_at(request->snapshot, mailbox, change->arena), error)) &&
           log_flush(change, error);
}

gboolean session_commit(RunnerHandle *handle, const char *node, const Cluster__CommitRequest *request,
                        Cluster__CommitResponse *response, GError **error)
{
    if (!check_commits(request, error))
        return FALSE;
    g_autoptr(RunnerView) view = change_for_node(
        handle, commit_all, &(Call){ .node = node, .request = request, .result = response }, error);
    response->took_snapshot =
        view && request->snapshot && snapshot_is_committed(view->runner, request->snapshot);
    if (error_is(*error, ERR_UNAVAILABLE))
        log_archive_soon(handle);
    return view != NULL;
}

static gboolean drop(RunnerChange *change, void *arg, GError **error)
{
    const Call *call = arg;
    const Cluster__DropInputRequest *request = call->request;
    if (!session_check(&change->runner, call->node, request->instance, error))
        return FALSE;
    return !is_front(&change->mailbox, request->input) || !change->mailbox.front_cancelled ||
           (inbox_end(change, request->input, "cancelled", error) && log_flush(change, error));
}

gboolean session_drop_input(RunnerHandle *handle, const char *node, const Cluster__DropInputRequest *request,
                            GError **error)
{
    g_autoptr(RunnerView) view =
        change_for_node(handle, drop, &(Call){ .node = node, .request = request }, error);
    return view != NULL;
}

static gboolean log_input_in_hand(RunnerChange *change, void *arg, GError **error)
{
    const Call *call = arg;
    const Cluster__LogInputRequest *request = call->request;
    if (!session_check(&change->runner, call->node, request->instance, error))
        return FALSE;
    return request->session != change->mailbox.session || !is_front(&change->mailbox, request->input) ||
           (note_turn(change, error) && log_flush(change, error));
}

gboolean session_log_input(RunnerHandle *handle, const char *node, const Cluster__LogInputRequest *request,
                           GError **error)
{
    g_autoptr(RunnerView) view =
        change_for_node(handle, log_input_in_hand, &(Call){ .node = node, .request = request }, error);
    return view != NULL;
}

static gboolean blame_input(RunnerChange *change, uint64_t input, const Cluster__EndSessionRequest *ending,
                            GError **error)
{
    if (change->mailbox.front_cancelled)
        return inbox_end(change, input, "cancelled", error);
    if (ending->is_blameless || ++change->mailbox.front_crashes < CRASHES_TO_SET_ASIDE)
        return TRUE;
    log_append_json(change, KIND(SYSTEM), input,
                    json_pack("{ss sI si ss}", "event", "set_aside", "input", (json_int_t)input, "crashes",
                              CRASHES_TO_SET_ASIDE, "cause", ending->cause));
    return inbox_end(change, input, "set_aside", error);
}

static gboolean end(RunnerChange *change, void *arg, GError **error)
{
    const Call *call = arg;
    const Cluster__EndSessionRequest *request = call->request;
    Stored__Mailbox *mailbox = &change->mailbox;
    if (!session_check(&change->runner, call->node, request->instance, error))
        return FALSE;
    if (request->session != mailbox->session)
        return TRUE;
    session_fence(mailbox);
    uint64_t input = is_front(mailbox, request->input_in_hand) ? request->input_in_hand : 0;
    if (input && !note_turn(change, error))
        return FALSE;
    /* A process that keeps exiting by itself, in the same way, is one event and not an endless row. */
    if (input || !g_str_equal(mailbox->last_exit, request->cause))
        log_append_json(
            change, KIND(SYSTEM), input,
            json_pack("{ss ss ss}", "event", "restart", "cause", request->cause, "output", request->output));
    mailbox->last_exit = request->cause;
    if (request->was_ready)
        mailbox->ready_epoch = change->runner.epoch;
    if (!request->is_blameless && release_note_exit(&change->runner, request->cause, change->arena))
        mailbox->front_crashes = 0;
    return (!input || blame_input(change, input, request, error)) && log_flush(change, error);
}

gboolean session_check_texts(const char *cause, const char *output, GError **error)
{
    return strlen(cause) + strlen(output) <= LIMIT_EXIT_TEXT_BYTES ||
           fail(error, ERR_INVALID, "the cause and output of an exit are too long");
}

RunnerView *session_end(RunnerHandle *handle, const char *node, const Cluster__EndSessionRequest *request,
                        GError **error)
{
    return session_check_texts(request->cause, request->output, error)
               ? change_for_node(handle, end, &(Call){ .node = node, .request = request }, error)
               : NULL;
}
