#include "nodeagent/runner/session.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "nodeagent/runner/batch.h"
#include "nodeagent/runner/input_delivery.h"
#include "nodeagent/sandbox/command.h"
#include "proto/limits.h"

/* How long a process gets to read why it is refused, before it is killed. */
#define ERROR_GRACE_MS 200

typedef struct {
    SessionContext *context;
    Arena *arena;
    const Framing *framing;
    uint64_t number; /* Zero until it has begun. */
    Process process;
    InputDelivery *delivery;
    int64_t deadline;    /* For a process that an earlier agent has told to suspend. */
    GByteArray *written; /* By the process, and not yet released. */
    char *exit_cause, *output;
    gboolean acknowledged;
    const Canary *canary; /* NULL once the new code is accepted. */
    Coro *watchdog;
    gboolean is_overdue;
} Session;

static gboolean await_attached(Session *session, GError **error)
{
    LinkFrame frame;
    WireState saved;
    if (!link_receive(session->process.link, FOREVER, &frame, error) ||
        !link_unpack(&frame, WIRE_ATTACHED, &saved, sizeof saved, error))
        return FALSE;
    g_autoptr(GError) ignored = NULL;
    const Stored__SessionState *state =
        record_decode(session->arena, &stored__session_state__descriptor, saved.data,
                      MIN(saved.size, sizeof saved.data), &ignored);
    if (state)
        session->process.state = *state;
    session->process.state.base.n_unknown_fields = 0; /* They could leave no room for the known ones. */
    return TRUE;
}

static gboolean resume_process(Session *session)
{
    Process *process = &session->process;
    session->context->has_work = TRUE; /* This is assumed until the input delivery finds out. */
    g_autoptr(GError) ignored = NULL;
    process->link = link_open(session->context->folder, &ignored);
    g_clear_error(&ignored);
    if (process->link && link_send(process->link, WIRE_ATTACH_RUNNER, NO_BINARY, NO_BINARY, &ignored) &&
        await_attached(session, &ignored) && process->state.session) {
        session->number = process->state.session;
        session->delivery = input_delivery_start(session->context, process);
        if (process->state.suspend_sent)
            session->deadline = deadline_in(session->context->grace_ms);
        return TRUE;
    }
    g_clear_pointer(&process->link, link_free);
    stored__session_state__init(&process->state);
    return FALSE;
}

/* An instance that is refused waits here for the heartbeat that ends it. */
static RpcCall *begin(Session *session, const Cluster__Live **live, GError **error)
{
    Cluster__BeginSessionRequest request = CLUSTER__BEGIN_SESSION_REQUEST__INIT;
    request.instance = session->context->instance;
    request.is_trial = session->canary != NULL;
    for (int64_t delay_ms = 0; coro_check(error); uplink_back_off(&delay_ms)) {
        g_autoptr(RpcCall) call = rpc_open(session->context->uplink, "BeginSession", &request, 0);
        g_autoptr(GError) ignored = NULL;
        const Cluster__BeginSessionResponse *first = rpc_receive(call, session->arena, &ignored);
        if (first && first->live) {
            *live = first->live;
            session->number = first->live->session;
            return g_steal_pointer(&call);
        }
    }
    return NULL;
}

static gboolean replay(Session *session, RpcCall *call, GError **error)
{
    for (;;) {
        g_autoptr(Arena) arena = arena_new();
        g_autoptr(GString) lines = g_string_new(NULL);
        const Cluster__BeginSessionResponse *part = rpc_receive(call, arena, error);
        if (!part)
            return !*error || fail_in(error, "replay the log: ");
        for (size_t i = 0; i < part->n_events; i++) {
            protocol_replay(lines, part->events[i]);
            if (lines->len < 64 * KIB && i + 1 < part->n_events)
                continue;
            if (!link_send(session->process.link, WIRE_REPLAY, (Binary){ lines->len, (uint8_t *)lines->str },
                           NO_BINARY, error))
                return FALSE;
            g_string_truncate(lines, 0);
        }
    }
}

/* Killing the process also ends a replay that it does not read. */
static void enforce_readiness(void *arg)
{
    Session *session = arg;
    session->is_overdue = coro_sleep((int64_t)session->canary->assignment->spec->swap_timeout_ms);
    if (session->is_overdue)
        link_kill_runner(session->context->folder, 0);
}

/* The process starts up while the previous one is fenced off. */
static gboolean start_process(Session *session, GError **error)
{
    SessionContext *context = session->context;
    Process *process = &session->process;
    const Stored__Assignment *assignment =
        session->canary ? session->canary->assignment : context->assignment;
    Api__ExecStart start = command_of(assignment->spec->command, assignment->spec->n_command, 0);
    const Cluster__Live *live = NULL;
    session->delivery =
        input_delivery_start(context, process); /* If the sandbox is frozen, an input must thaw it. */
    if (!(process->link = link_open(context->folder, error)) ||
        !command_send(process->link, WIRE_RUN_RUNNER, session->framing->has_state ? 0 : WIRE_PER_INPUT,
                      &start, assignment, context->sandbox, error))
        return FALSE;
    g_autoptr(RpcCall) call = begin(session, &live, error);
    if (!call || !await_attached(session, error))
        return FALSE;
    if (session->canary)
        session->watchdog = coro_start(enforce_readiness, session);
    if (!replay(session, call, error))
        return FALSE;
    g_autoptr(GString) line = g_string_new(NULL);
    if (session->framing->has_state)
        protocol_live(line, live);
    process->state.session = session->number;
    return process_update(process, line, 0, error);
}

static gboolean commit_batch(Session *session, Batch *batch, GString *answers, Arena *arena, GError **error)
{
    Cluster__CommitRequest *request = &batch->request;
    request->instance = session->context->instance;
    request->session = session->number;
    request->position = session->process.state.commits;
    if (!request->n_commits) {
        coro_park(0); /* However fast a process writes other lines, the rest of the agent gets to run. */
        return TRUE;
    }
    SessionContext *context = session->context;
    context->is_committing = TRUE;
    const Cluster__CommitResponse *response =
        batch->sync_disk      ? context->commit_with_disk(context->owner, request, arena, error)
        : batch->acknowledged ? context->commit_turn(context->owner, request, arena, error)
                              : uplink_call(context->uplink, "Commit", request, arena, error);
    context->is_committing = FALSE;
    for (size_t i = 0; response && session->framing->has_state && i < response->n_seqs; i++)
        protocol_committed(answers, response->seqs[i]);
    return response || fail_in(error, "commit: ");
}

/* Has the code accepted, which clears `canary`. A process that has ended already stays a canary. */
static gboolean pass_canary(Session *session, const GError *refusal, GError **error)
{
    g_clear_pointer(&session->watchdog, coro_stop);
    if (refusal || session->is_overdue)
        return fail(error, ERR_INVALID, "a line was refused: %s", refusal ? refusal->message : "it is late");
    if (session->exit_cause)
        return TRUE;
    if (!session->canary->accept(session->canary->arg, session->number, error))
        return FALSE;
    session->canary = NULL;
    return TRUE;
}

/* Lines are released only once they have landed, and before the next request, so an agent that dies leaves
 * its successor at most one request to repeat.  `has_handled` is set if a whole line was taken. */
static gboolean handle_lines(Session *session, gboolean *has_handled, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GString) answers = g_string_new(NULL);
    Stored__SessionState *state = &session->process.state;
    Batch batch = batch_gather(session->framing, state,
                               (Binary){ session->written->len, session->written->data }, arena);
    g_autoptr(GError) refusal = batch.refusal;
    if (session->canary && (batch.ready || refusal) &&
        (!pass_canary(session, refusal, error) || session->canary))
        return !*error;
    if (!batch.bytes && !refusal)
        return TRUE;
    *has_handled = TRUE;
    if (!commit_batch(session, &batch, answers, arena, error))
        return FALSE;

    g_byte_array_remove_range(session->written, 0, batch.bytes);
    state->commits += batch.request.n_commits;
    state->ready = batch.ready;
    state->held = batch.held;
    state->suspended |= batch.suspended;
    session->context->note_activity(session->context->owner);
    state->input_in_hand = batch.acknowledged ? 0 : state->input_in_hand;
    session->acknowledged |= batch.acknowledged;
    if (refusal) {
        if (session->framing->has_state)
            protocol_error(answers, refusal->message);
        state->session = 0; /* No later agent may go on with it. */
    }
    if (!process_update(&session->process, answers, batch.bytes, error))
        return FALSE;
    if (refusal)
        return fail(error, ERR_INVALID, "a line was refused: %s", refusal->message);
    cond_broadcast(&session->context->changed);
    return TRUE;
}

/* The end of what the process has printed, in a WIRE_EXIT. */
static Binary output_of(const LinkFrame *frame)
{
    size_t start = MIN(frame->body.len, sizeof(WireExit));
    return (Binary){ MIN(frame->body.len - start, WIRE_OUTPUT_BYTES), frame->body.data + start };
}

static gboolean receive_frame(Session *session, int64_t deadline, GError **error)
{
    LinkFrame frame;
    WireExit exit;
    if (!link_receive(session->process.link, deadline, &frame, error))
        return FALSE;
    if (frame.type == WIRE_LINES && frame.body.len) { /* Empty ones would never fill a batch. */
        g_byte_array_append(session->written, frame.body.data, frame.body.len);
        return TRUE;
    }
    if (!link_unpack(&frame, WIRE_EXIT, &exit, sizeof exit, error))
        return FALSE;
    Binary output = output_of(&frame);
    session->output = arena_take(session->arena, g_utf8_make_valid((char *)output.data, (gssize)output.len));
    session->exit_cause =
        exit.kill_reason == WIRE_KILLED_ON_REQUEST
            ? "it did not acknowledge a cancelled input in time"
            : exit_describe(exit, session->context->assignment, session->context->sandbox, session->arena);
    return TRUE;
}

/* Whatever has come during one request goes into the next. */
static gboolean receive_frames(Session *session, GError **error)
{
    if (session->written->len)
        coro_park(0); /* A line may come in a million parts, and is searched for its end after each. */
    if (!receive_frame(session, session->deadline, error))
        return FALSE;
    g_autoptr(GError) ignored = NULL;
    while (!session->exit_cause && session->written->len < BATCH_BYTES && receive_frame(session, 0, &ignored))
        ;
    return TRUE;
}

static gboolean serve(Session *session, GError **error)
{
    while (!session->context->suspended && !session->process.state.suspended) {
        gboolean has_handled = FALSE;
        if (!handle_lines(session, &has_handled, error))
            return FALSE;
        if (has_handled)
            continue;
        if (session->exit_cause)
            return TRUE;
        if (!receive_frames(session, error))
            return FALSE;
    }
    return TRUE;
}

static void record_end(const Session *session, const GError *trouble)
{
    char *cause = trouble ? trouble->message : session->exit_cause;
    g_autoptr(GError) error = NULL;
    Cluster__EndSessionRequest request = CLUSTER__END_SESSION_REQUEST__INIT;
    request.instance = session->context->instance;
    request.session = session->number;
    request.cause = cause;
    request.output = session->output;
    request.is_blameless = trouble && !error_is(trouble, ERR_INVALID);
    request.was_ready = session->process.state.ready;
    request.input_in_hand = session->process.state.input_in_hand;
    log_runner(info, request.instance->name, "the process has ended: %s", cause);
    if (session->number)
        uplink_call(session->context->uplink, "EndSession", &request, session->arena, &error);
}

static void fail_canary(const Session *session, const GError *cause, GError **error)
{
    g_autofree char *timeout = duration_format(session->canary->assignment->spec->swap_timeout_ms);
    if (session->is_overdue)
        error_set(error, ERR_PRECONDITION, "it was not ready within %s", timeout);
    else if (cause)
        error_set(error, error_is(cause, ERR_INVALID) ? ERR_PRECONDITION : ERR_UNAVAILABLE, "%s",
                  cause->message);
    else if (session->exit_cause && !session->context->suspending)
        error_set(error, ERR_PRECONDITION, "%s", session->exit_cause);
    else
        error_set(error, ERR_CANCELLED, "the runner is hibernating");
}

static SessionEnd run(SessionContext *context, gboolean resume, const Canary *canary, GError **canary_error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GByteArray) written = g_byte_array_new();
    g_autoptr(GError) error = NULL;
    Session session = { .context = context,
                        .arena = arena,
                        .framing = framing_of(context->assignment->spec),
                        .process.state = STORED__SESSION_STATE__INIT,
                        .written = written,
                        .deadline = FOREVER,
                        .output = "",
                        .canary = canary };
    if ((resume && resume_process(&session)) || (coro_check(&error) && start_process(&session, &error)))
        serve(&session, &error);
    g_clear_pointer(&session.watchdog, coro_stop);
    g_clear_pointer(&session.delivery, input_delivery_stop);
    g_clear_pointer(&session.process.link, link_free);

    if (context->suspending) { /* Exiting is one way to suspend. */
        context->suspended = TRUE;
        cond_broadcast(&context->changed);
    } else if (!coro_cancelled() && !session.process.state.suspend_sent && !session.canary) {
        if (error)
            link_kill_runner(context->folder, ERROR_GRACE_MS);
        record_end(&session, error);
    }
    if (session.canary)
        fail_canary(&session, error, canary_error);
    return (SessionEnd){ session.acknowledged, session.process.state.input_in_hand };
}

SessionEnd session_run(SessionContext *context, gboolean resume)
{
    g_autoptr(GError) ignored = NULL;
    return run(context, resume, NULL, &ignored);
}

gboolean session_try(SessionContext *context, const Canary *canary, SessionEnd *end, GError **error)
{
    *end = run(context, FALSE, canary, error);
    return !*error;
}

/* init reports the exit only after all that the process has written, so that is released unread. */
gboolean session_kill(const SessionContext *context, GByteArray *output, GError **error)
{
    g_autoptr(GString) nothing = g_string_new(NULL);
    g_autoptr(Link) link = link_open(context->folder, error);
    Process process = { link, STORED__SESSION_STATE__INIT };
    link_kill_runner(context->folder, 0);
    gboolean ok = link && link_send(link, WIRE_ATTACH_RUNNER, NO_BINARY, NO_BINARY, error);
    for (LinkFrame frame; ok && link_receive(link, FOREVER, &frame, error); coro_park(0)) {
        if (frame.type == WIRE_EXIT) {
            Binary last = output_of(&frame);
            g_byte_array_append(output, last.data, last.len);
            return TRUE;
        }
        ok = process_update(&process, nothing, frame.type == WIRE_LINES ? frame.body.len : 0, error);
    }
    if (error_is(*error, ERR_EXHAUSTED)) /* None has been started. */
        g_clear_error(error);
    return !*error;
}

void session_pause(SessionContext *context, int64_t ms)
{
    Process none = { .state = STORED__SESSION_STATE__INIT };
    g_autoptr(InputDelivery) delivery = input_delivery_start(context, &none);
    coro_sleep(ms);
}
