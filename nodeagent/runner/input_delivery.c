#include "nodeagent/runner/input_delivery.h"

#include "common/base/log.h"
#include "nodeagent/runner/framing.h"

/* A turn that lasts this long is entered in the log even if it has committed nothing. */
#define LONG_TURN_MS 500

struct InputDelivery {
    SessionContext *context;
    Process *process;
    Coro *watcher, *deliverer;
    Cluster__InboxFront *front; /* The oldest input, which may have ended since it was reported. */
    Arena *front_arena;
    uint64_t dropped_input, overdue_input;
    int64_t overdue_at;
    uint64_t logged_input;
    int64_t log_at; /* When the current input is to be entered in the log. */
};

gboolean process_update(Process *process, const GString *lines, size_t release_bytes, GError **error)
{
    WireUpdate update = { release_bytes };
    process->state.version = FORMAT_VERSION;
    g_assert(protobuf_c_message_get_packed_size(&process->state.base) <= WIRE_STATE_BYTES);
    update.state.size = protobuf_c_message_pack(&process->state.base, update.state.data);
    return link_send(process->link, WIRE_UPDATE, binary_of(update),
                     (Binary){ lines->len, (uint8_t *)lines->str }, error);
}

static gboolean receive_front(InputDelivery *delivery, RpcCall *call, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Cluster__InboxFront *front = rpc_receive(call, arena, error);
    if (!front)
        return FALSE;
    arena_free(delivery->front_arena);
    delivery->front_arena = g_steal_pointer(&arena);
    delivery->front = front;
    cond_broadcast(&delivery->context->changed);
    return TRUE;
}

static void watch_inbox(void *arg)
{
    InputDelivery *delivery = arg;
    Cluster__WatchInboxRequest request = CLUSTER__WATCH_INBOX_REQUEST__INIT;
    request.instance = delivery->context->instance;
    for (int64_t delay_ms = 0; !coro_cancelled(); uplink_back_off(&delay_ms)) {
        g_autoptr(GError) error = NULL;
        g_autoptr(RpcCall) call = rpc_open(delivery->context->uplink, "WatchInbox", &request, 0);
        while (receive_front(delivery, call, &error))
            delay_ms = 0;
        if (error_is(error, ERR_DAMAGED) && !delay_ms)
            log_runner(error, request.instance->name, "read the inbox: %s", error->message);
    }
}

static void drop_front(InputDelivery *delivery)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) error = NULL;
    Cluster__DropInputRequest request = CLUSTER__DROP_INPUT_REQUEST__INIT;
    request.instance = delivery->context->instance;
    request.input = delivery->dropped_input = delivery->front->input;
    uplink_call(delivery->context->uplink, "DropInput", &request, arena, &error);
}

/* A scheduler can report a turn as interrupted only if it knows that the turn has begun. */
static void log_input_in_hand(InputDelivery *delivery)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) error = NULL;
    Cluster__LogInputRequest request = CLUSTER__LOG_INPUT_REQUEST__INIT;
    request.instance = delivery->context->instance;
    request.session = delivery->process->state.session;
    request.input = delivery->logged_input = delivery->process->state.input_in_hand;
    uplink_call(delivery->context->uplink, "LogInput", &request, arena, &error);
}

/* FALSE if there is nothing to tell the process. */
static gboolean next_line(InputDelivery *delivery, GString *line)
{
    const Cluster__InboxFront *front = delivery->front;
    Stored__SessionState *state = &delivery->process->state;
    const Framing *framing = framing_of(delivery->context->assignment->spec);
    if (delivery->context->suspending || state->suspend_sent) {
        if (!state->suspend_sent)
            framing->suspend(line);
        state->suspend_sent = TRUE;
    } else if (front && front->cancelled && front->input == state->input_in_hand && !state->cancel_sent) {
        framing->cancel(line, front->input);
        state->cancel_sent = TRUE;
    } else if (front && !front->cancelled && front->input > state->last_delivered && !state->input_in_hand &&
               deadline_passed(delivery->context->closed_until)) {
        framing->input(line, front->input, front->data);
        state->input_in_hand = state->last_delivered = front->input;
        state->cancel_sent = FALSE;
        delivery->context->input_in_hand = TRUE; /* Before the line is sent, which yields. */
        delivery->log_at = deadline_in(LONG_TURN_MS);
    }
    return line->len > 0;
}

/* Returns when to look again. */
static int64_t enforce_cancel(InputDelivery *delivery)
{
    const Stored__SessionState *state = &delivery->process->state;
    if (!state->cancel_sent || !state->input_in_hand)
        return FOREVER;
    if (delivery->overdue_input != state->input_in_hand) {
        delivery->overdue_input = state->input_in_hand;
        delivery->overdue_at = deadline_in(delivery->context->grace_ms);
    }
    if (!deadline_passed(delivery->overdue_at))
        return delivery->overdue_at;
    link_kill_runner(delivery->context->folder, 0);
    return FOREVER;
}

static void deliver(void *arg)
{
    InputDelivery *delivery = arg;
    SessionContext *context = delivery->context;
    const Stored__SessionState *state = &delivery->process->state;
    while (!coro_cancelled()) {
        g_autoptr(GString) line = g_string_new(NULL);
        const Cluster__InboxFront *front = delivery->front;
        gboolean is_waiting = front && front->input > MAX(state->last_delivered, delivery->dropped_input);
        int64_t opens_at = deadline_passed(context->closed_until) ? FOREVER : context->closed_until;
        gboolean is_unlogged = state->input_in_hand > delivery->logged_input;
        context->input_waits = is_waiting;
        context->input_in_hand = state->input_in_hand != 0;
        context->is_held = state->held;
        context->has_work = is_waiting || state->input_in_hand || state->held;
        if (context->has_work)
            context->note_activity(context->owner);
        if (context->suspending && !context->suspended && !state->ready) {
            context->suspended = TRUE; /* It has nothing to commit. */
            cond_broadcast(&context->changed);
        } else if (is_waiting && front->cancelled) {
            drop_front(delivery);
        } else if (is_unlogged && (context->suspending || deadline_passed(delivery->log_at))) {
            log_input_in_hand(delivery);
        } else if (state->ready && next_line(delivery, line)) {
            g_autoptr(GError) ignored = NULL;
            process_update(delivery->process, line, 0, &ignored); /* The session notices a broken link. */
        } else {
            int64_t overdue_at = enforce_cancel(delivery);
            cond_wait(&context->changed,
                      MIN(MIN(overdue_at, opens_at), is_unlogged ? delivery->log_at : FOREVER));
        }
    }
}

InputDelivery *input_delivery_start(SessionContext *context, Process *process)
{
    InputDelivery *delivery = g_new0(InputDelivery, 1);
    *delivery = (InputDelivery){ .context = context,
                                 .process = process,
                                 .watcher = coro_start(watch_inbox, delivery),
                                 .deliverer = coro_start(deliver, delivery) };
    return delivery;
}

void input_delivery_stop(InputDelivery *delivery)
{
    coro_cancel(delivery->deliverer);
    coro_stop(delivery->watcher);
    coro_join(delivery->deliverer);
    arena_free(delivery->front_arena);
    g_free(delivery);
}
