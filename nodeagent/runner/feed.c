#include "nodeagent/runner/feed.h"

#include "common/base/log.h"
#include "nodeagent/runner/dialect.h"

/* A turn that lasts this long is entered in the log even if it has committed nothing. */
#define LONG_TURN_MS 500

struct Feed {
    Seat *seat;
    Process *process;
    Coro *watcher, *deliverer;
    Cluster__InboxFront *front; /* It may have ended since. */
    Arena *front_arena;
    uint64_t dropped_input, overdue_input;
    int64_t overdue_at;
    uint64_t logged_input;
    int64_t log_at; /* When the turn in hand becomes a long one. */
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

static gboolean receive_front(Feed *feed, RpcCall *call, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Cluster__InboxFront *front = rpc_receive(call, arena, error);
    if (!front)
        return FALSE;
    arena_free(feed->front_arena);
    feed->front_arena = g_steal_pointer(&arena);
    feed->front = front;
    cond_broadcast(&feed->seat->changed);
    return TRUE;
}

static void watch_inbox(void *arg)
{
    Feed *feed = arg;
    Cluster__WatchInboxRequest request = CLUSTER__WATCH_INBOX_REQUEST__INIT;
    request.instance = feed->seat->instance;
    for (int64_t delay_ms = 0; !coro_cancelled(); seat_back_off(&delay_ms)) {
        g_autoptr(GError) error = NULL;
        g_autoptr(RpcCall) call = rpc_open(feed->seat->uplink, "WatchInbox", &request, 0);
        while (receive_front(feed, call, &error))
            delay_ms = 0;
        if (error_is(error, ERR_DAMAGED) && !delay_ms)
            log_runner(error, request.instance->name, "read the inbox: %s", error->message);
    }
}

static void drop_front(Feed *feed)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) error = NULL;
    Cluster__DropInputRequest request = CLUSTER__DROP_INPUT_REQUEST__INIT;
    request.instance = feed->seat->instance;
    request.input = feed->dropped_input = feed->front->input;
    seat_call(feed->seat, "DropInput", &request, arena, &error);
}

/* A scheduler can report a turn as interrupted only if it knows that the turn has begun. */
static void log_input_in_hand(Feed *feed)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) error = NULL;
    Cluster__LogInputRequest request = CLUSTER__LOG_INPUT_REQUEST__INIT;
    request.instance = feed->seat->instance;
    request.session = feed->process->state.session;
    request.input = feed->logged_input = feed->process->state.input_in_hand;
    seat_call(feed->seat, "LogInput", &request, arena, &error);
}

/* FALSE if there is nothing to tell the process. */
static gboolean next_line(Feed *feed, GString *line)
{
    const Cluster__InboxFront *front = feed->front;
    Stored__SessionState *state = &feed->process->state;
    const Dialect *dialect = dialect_of(feed->seat->assignment->spec);
    if (feed->seat->suspending || state->suspend_sent) {
        if (!state->suspend_sent)
            dialect->suspend(line);
        state->suspend_sent = TRUE;
    } else if (front && front->cancelled && front->input == state->input_in_hand && !state->cancel_sent) {
        dialect->cancel(line, front->input);
        state->cancel_sent = TRUE;
    } else if (front && !front->cancelled && front->input > state->last_delivered && !state->input_in_hand &&
               deadline_passed(feed->seat->closed_until)) {
        dialect->input(line, front->input, front->data);
        state->input_in_hand = state->last_delivered = front->input;
        state->cancel_sent = FALSE;
        feed->seat->input_in_hand = TRUE; /* Before the line is sent, which yields. */
        feed->log_at = deadline_in(LONG_TURN_MS);
    }
    return line->len > 0;
}

/* Returns when to look again. */
static int64_t enforce_cancel(Feed *feed)
{
    const Stored__SessionState *state = &feed->process->state;
    if (!state->cancel_sent || !state->input_in_hand)
        return FOREVER;
    if (feed->overdue_input != state->input_in_hand) {
        feed->overdue_input = state->input_in_hand;
        feed->overdue_at = deadline_in(feed->seat->grace_ms);
    }
    if (!deadline_passed(feed->overdue_at))
        return feed->overdue_at;
    link_kill_runner(feed->seat->folder, 0);
    return FOREVER;
}

static void deliver(void *arg)
{
    Feed *feed = arg;
    Seat *seat = feed->seat;
    const Stored__SessionState *state = &feed->process->state;
    while (!coro_cancelled()) {
        g_autoptr(GString) line = g_string_new(NULL);
        const Cluster__InboxFront *front = feed->front;
        gboolean is_waiting = front && front->input > MAX(state->last_delivered, feed->dropped_input);
        int64_t opens_at = deadline_passed(seat->closed_until) ? FOREVER : seat->closed_until;
        gboolean is_unlogged = state->input_in_hand > feed->logged_input;
        seat->input_waits = is_waiting;
        seat->input_in_hand = state->input_in_hand != 0;
        seat->is_held = state->held;
        seat->has_work = is_waiting || state->input_in_hand || state->held;
        if (seat->has_work)
            seat->stir(seat->owner);
        if (seat->suspending && !seat->suspended && !state->ready) {
            seat->suspended = TRUE; /* It has nothing to commit. */
            cond_broadcast(&seat->changed);
        } else if (is_waiting && front->cancelled) {
            drop_front(feed);
        } else if (is_unlogged && (seat->suspending || deadline_passed(feed->log_at))) {
            log_input_in_hand(feed);
        } else if (state->ready && next_line(feed, line)) {
            process_update(feed->process, line, 0, NULL); /* The session notices a broken link. */
        } else {
            int64_t overdue_at = enforce_cancel(feed);
            cond_wait(&seat->changed, MIN(MIN(overdue_at, opens_at), is_unlogged ? feed->log_at : FOREVER));
        }
    }
}

Feed *feed_start(Seat *seat, Process *process)
{
    Feed *feed = g_new0(Feed, 1);
    *feed = (Feed){ seat, process, coro_start(watch_inbox, feed), coro_start(deliver, feed) };
    return feed;
}

void feed_stop(Feed *feed)
{
    coro_cancel(feed->deliverer);
    coro_stop(feed->watcher);
    coro_join(feed->deliverer);
    arena_free(feed->front_arena);
    g_free(feed);
}
