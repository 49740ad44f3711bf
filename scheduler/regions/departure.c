#include "scheduler/regions/departure.h"

#include "common/base/failpoint.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "scheduler/control/await.h"
#include "scheduler/control/patience.h"
#include "scheduler/control/reconcile.h"
#include "scheduler/nodes/ahead.h"
#include "scheduler/nodes/evacuation.h"
#include "scheduler/regions/peers.h"
#include "scheduler/state/access.h"
#include "scheduler/state/snapshots.h"

#define ID_BYTES 12
#define MOVES_AT_ONCE 8
#define COPY_ROUNDS 4
#define COPY_AGAIN_MS 10000
#define FAILED_ROUNDS 3
#define LIMIT_PROBLEM_BYTES 1024
#define SILENCE_PATIENCE_MS 5000
#define RECHECK_MS 250

typedef struct {
    Entry *entry;
    char *id; /* Of the move that the counts are for. */
    int rounds, failures;
    int64_t copy_at; /* While it waits for the runner's work: when to copy ahead again. */
    const char *problem;
} Departure;

/* ---- Changes */

static gboolean check_current(const Change *change, const Departure *departure, GError **error)
{
    return (change->runner.move && g_str_equal(change->runner.move->id, departure->id)) ||
           fail(error, ERR_ABORTED, "the move has ended");
}

/* A move that the first release has begun has no terms, and does not wait. */
static gboolean is_forced(const Stored__Move *move)
{
    return !move->patience || patience_forces(move->patience);
}

/* One that has only been frozen is left asleep. */
static gboolean leave(Change *change, void *departure, GError **error)
{
    Stored__Runner *runner = &change->runner;
    if (!check_current(change, departure, error))
        return FALSE;
    if (runner->state == STATE_MOVING)
        return TRUE;
    if (*runner->node && (runner->swap || !lifecycle_is_live(runner)))
        return fail(error, ERR_ABORTED, "the runner is starting, or its code is being swapped");
    runner->move = arena_copy(change->arena, runner->move, sizeof *runner->move);
    runner->move->is_leaving = TRUE;
    if (!*runner->node)
        return lifecycle_apply(runner, &(Cause){ CAUSE_SEAL }, error);
    if (runner->state != STATE_RUNNING)
        return TRUE;
    gboolean wakes = !runner->frozen || runner->spec->idle->hibernate_ms == NEVER_MS;
    Cause cause = { .kind = is_forced(runner->move) ? CAUSE_HIBERNATE : CAUSE_IDLE,
                    .epoch = runner->epoch,
                    .hibernation = runner->hibernation };
    runner->move_problem = "";
    return lifecycle_apply(runner, &cause, error) &&
           (!wakes || lifecycle_apply(runner, &(Cause){ CAUSE_WAKE }, error));
}

/* The runner is busy with the departure's `problem`, so the move waits for it, or begins to again. */
static gboolean note_blocker(Change *change, void *arg, GError **error)
{
    const Departure *departure = arg;
    Stored__Runner *runner = &change->runner;
    if (!check_current(change, departure, error))
        return FALSE;
    if (runner->state != STATE_RUNNING)
        return TRUE;
    runner->move = arena_copy(change->arena, runner->move, sizeof *runner->move);
    runner->move->is_leaving = FALSE;
    g_autofree char *blocker = text_cut(departure->problem, LIMIT_PROBLEM_BYTES);
    runner->move_problem = arena_printf(change->arena, "the move is waiting: %s", blocker);
    return TRUE;
}

/* It is refused for a sealed runner, unless the change breaks the seal. */
static gboolean stay(Change *change, const char *problem, GError **error)
{
    if (change->runner.state == STATE_MOVING &&
        !lifecycle_apply(&change->runner, &(Cause){ CAUSE_UNSEAL }, error))
        return FALSE;
    change->runner.move = NULL;
    change->runner.move_problem = arena_take(change->arena, text_cut(problem, LIMIT_PROBLEM_BYTES));
    return TRUE;
}

static gboolean give_up(Change *change, void *departure, GError **error)
{
    return check_current(change, departure, error) && stay(change, ((Departure *)departure)->problem, error);
}

/* For a refusal. */
static gboolean take_back(Change *change, void *departure, GError **error)
{
    change->breaks_seal = TRUE;
    return give_up(change, departure, error);
}

static gboolean hand_over(Change *change, void *departure, GError **error)
{
    Stored__Runner *runner = &change->runner;
    if (!check_current(change, departure, error))
        return FALSE;
    Stored__Forwarding forwarding = STORED__FORWARDING__INIT;
    forwarding.version = FORMAT_VERSION;
    forwarding.tenant = runner->tenant;
    forwarding.region = runner->move->region;
    txn_put(change->txn, key_named(change->arena, KEYS_FORWARDINGS, runner->tenant, runner->name),
            &forwarding, 0);
    snapshots_erase(change);
    mailbox_erase(change);
    change->remove = change->breaks_seal = TRUE;
    return TRUE;
}

static gboolean apply(Departure *departure, ChangeFunc func, const char *problem, GError **error)
{
    departure->problem = problem;
    g_autoptr(View) view = entry_change(departure->entry, func, departure, error);
    if (view && problem && func != note_blocker)
        log_runner(warning, departure->entry->name, "its move is called off: %s", problem);
    if (view && view->runner)
        reconcile_if_due(departure->entry, view);
    return view != NULL;
}

/* ---- Steps */

/* A verdict ends the move. */
static gboolean have_copied(Departure *departure, Peer *peer, const Stored__Runner *runner,
                            gboolean *has_ended, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Cluster__ReceiveRequest request = CLUSTER__RECEIVE_REQUEST__INIT;
    request.move_id = departure->id;
    request.tenant = runner->tenant;
    request.name = runner->name;
    const Stored__Arrival *arrival = peer_call(peer, "Receive", &request, 0, arena, error);
    if (!(*has_ended = arrival && (arrival->is_accepted || *arrival->refusal)))
        return arrival != NULL;
    if (!arrival->is_accepted)
        return apply(departure, take_back,
                     arena_printf(arena, "region %s has refused it: %s", peer_name(peer), arrival->refusal),
                     error);
    failpoint("move-answered");
    if (!apply(departure, hand_over, NULL, error))
        return FALSE;
    log_runner(info, runner->name, "it has moved to region %s", peer_name(peer));
    reconcile_stop(departure->entry->region, runner, runner->last_node, TRUE);
    return TRUE;
}

static gboolean leave_once_settled(Departure *departure, const Stored__Runner *runner, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const char *blocker = runner->state == STATE_RUNNING
                              ? evacuation_settle(departure->entry->region, runner, FALSE, arena, error)
                              : "";
    if (!blocker)
        return FALSE;
    if (!*blocker || is_forced(runner->move))
        return apply(departure, leave, NULL, error);
    if (patience_is_over(runner->move->patience))
        return apply(departure, give_up,
                     arena_printf(arena, "at the deadline, %s; allow more time, or interrupt it with --force",
                                  blocker),
                     error);
    coro_sleep(RECHECK_MS);
    return apply(departure, note_blocker, blocker, error);
}

static gboolean copy_ahead(Departure *departure, Peer *peer, const Stored__Runner *runner, GError **error)
{
    const Region *region = departure->entry->region;
    g_autoptr(GError) cause = NULL;
    int64_t short_until = deadline_in(AHEAD_SHORT_ROUND_MS);
    gboolean is_running = runner->state == STATE_RUNNING, has_ended = FALSE;
    if ((is_running && !ahead_store(region, runner, &cause)) ||
        !have_copied(departure, peer, runner, &has_ended, &cause)) {
        gboolean may_pass = error_is_transient(cause) || error_is(cause, ERR_ABORTED) ||
                            ++departure->failures < FAILED_ROUNDS;
        return may_pass ? fail_with(error, cause) : apply(departure, give_up, cause->message, error);
    }
    failpoint("move-copied");
    if (has_ended || (is_running && deadline_passed(short_until) && ++departure->rounds < COPY_ROUNDS))
        return TRUE;
    departure->copy_at = deadline_in(COPY_AGAIN_MS);
    return TRUE;
}

/* FALSE with no error if there is nothing to do. */
static gboolean take_step(Departure *departure, GError **error)
{
    g_autoptr(View) view = entry_read(departure->entry, error);
    const Stored__Runner *runner = view ? view->runner : NULL;
    if (!runner || !runner->move || runner->move->is_incoming || runner->state == STATE_DELETING)
        return FALSE;
    if (g_strcmp0(departure->id, runner->move->id) != 0) {
        g_free(departure->id);
        *departure = (Departure){ departure->entry, g_strdup(runner->move->id) };
    }
    Peer *peer = peers_find(departure->entry->region, runner->move->region, NULL);
    if (!peer)
        return !runner->move->is_leaving &&
               apply(departure, give_up, "its destination is not among the peers", error);
    if (!runner->move->is_leaving)
        return deadline_passed(departure->copy_at) ? copy_ahead(departure, peer, runner, error)
                                                   : leave_once_settled(departure, runner, error);
    failpoint("move-leaving");
    while (view->runner->state == STATE_HIBERNATING)
        if (!await_progress(departure->entry, &view, error))
            return FALSE;
    if (view->runner->state == STATE_RUNNING && !*view->runner->problem)
        return apply(departure, note_blocker, "new work has come", error);
    if (view->runner->state == STATE_RUNNING) {
        g_autofree char *problem = g_strconcat("it did not hibernate: ", view->runner->problem, NULL);
        return apply(departure, give_up, problem, error);
    }
    if (!apply(departure, leave, NULL, error))
        return FALSE;
    failpoint("move-sealed");
    return have_copied(departure, peer, view->runner, &(gboolean){ 0 }, error);
}

static void drive(void *arg)
{
    static Semaphore slots = { MOVES_AT_ONCE };
    g_autoptr(Entry) entry = arg;
    Departure departure = { entry };
    for (int64_t delay_ms = 10; entry->region->is_sweeper;) {
        g_autoptr(GError) error = NULL;
        g_autoptr(Permit) slot = semaphore_take(&slots);
        if (take_step(&departure, &error))
            continue;
        if (!error || error_is(error, ERR_NOT_FOUND))
            break;
        if (delay_ms == 10 && !error_is(error, ERR_ABORTED))
            log_runner(warning, entry->name, "move: %s", error->message);
        g_clear_pointer(&slot, semaphore_release);
        coro_back_off(&delay_ms, 1000);
    }
    g_free(departure.id);
    entry->departing = FALSE;
}

static void drive_soon(Entry *entry)
{
    if (!entry->departing) {
        entry->departing = TRUE;
        coro_spawn(drive, entry_acquire(entry));
    }
}

static gboolean drive_one(void *region, const EtcdPair *pair, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const Stored__Pointer *pointer = etcd_decode(pair, &stored__pointer__descriptor, arena, error);
    g_autoptr(Entry) entry = pointer ? entry_open(region, pointer->tenant, pointer->name) : NULL;
    if (entry)
        drive_soon(entry);
    return entry != NULL;
}

gboolean departures_drive(Region *region, GError **error)
{
    return etcd_scan(region->etcd, KEYS_DEPARTURES, NULL, drive_one, region, error);
}

/* ---- The request */

static gboolean call_off(Change *change, void *arg, GError **error)
{
    const Api__MoveRunnerRequest *request = arg;
    const Stored__Move *move = change->runner.move;
    if (!move || move->is_incoming)
        return check_kept(&change->runner, error) && lifecycle_check_here(&change->runner, error);
    change->breaks_seal = request->force;
    if (request->force && peers_find(change->region, move->region, NULL))
        return fail(
            error, ERR_PRECONDITION,
            "region %s may have taken the runner; if it is gone for good, first take it out of the peers",
            move->region);
    return stay(change, "it has been called off", error);
}

/* A second request for the same move changes its terms. */
static gboolean note_wish(Change *change, void *arg, GError **error)
{
    const Api__MoveRunnerRequest *request = arg;
    Stored__Runner *runner = &change->runner;
    Stored__Patience *patience = patience_new(request->force, request->deadline_ms, change->arena, error);
    if (!patience || !check_kept(runner, error))
        return FALSE;
    if (runner->move && !runner->move->is_incoming && g_str_equal(runner->move->region, request->to_region)) {
        runner->move = arena_copy(change->arena, runner->move, sizeof *runner->move);
        runner->move->patience = runner->state == STATE_MOVING ? runner->move->patience : patience;
        return TRUE;
    }
    if (!lifecycle_check_here(runner, error) || !lifecycle_check_lasting(runner, "move", error))
        return FALSE;
    if (runner->move)
        return fail(
            error, ERR_PRECONDITION,
            "runner \"%s\" is being moved to region %s; wait for that, or call it off with --region %s",
            runner->name, runner->move->region, change->region->config->region);
    runner->move_problem = "";
    runner->move = message_new(change->arena, &stored__move__descriptor);
    runner->move->id = arena_take(change->arena, random_hex(ID_BYTES));
    runner->move->region = request->to_region;
    runner->move->patience = patience;
    return TRUE;
}

static gboolean await_end(Entry *entry, const Peer *peer, View **view, GError **error)
{
    g_autofree char *id = g_strdup((*view)->runner->move->id);
    for (int64_t deadline = FOREVER; (*view)->runner->move && g_str_equal((*view)->runner->move->id, id);) {
        deadline = peer_is_silent(peer) ? MIN(deadline, deadline_in(SILENCE_PATIENCE_MS)) : FOREVER;
        if (deadline_passed(deadline))
            return fail(error, ERR_UNAVAILABLE, "region %s does not answer; the move goes on when it does",
                        peer_name(peer));
        if (!entry_await(entry, view, deadline_in(RECHECK_MS), error))
            return FALSE;
    }
    return fail(error, ERR_PRECONDITION, "runner \"%s\" has not moved: %s", entry->name,
                (*view)->runner->move_problem);
}

static View *keep_here(Entry *entry, const Api__MoveRunnerRequest *request, GError **error)
{
    g_autoptr(View) view = entry_change(entry, call_off, (void *)request, error);
    if (view)
        reconcile_if_due(entry, view);
    return view && (!view->runner->wake_wanted || await_running(entry, &view, error)) ? g_steal_pointer(&view)
                                                                                      : NULL;
}

View *departure_request(Entry *entry, const Api__MoveRunnerRequest *request, GError **error)
{
    Region *region = entry->region;
    if (g_str_equal(request->to_region, region->config->region))
        return keep_here(entry, request, error);
    Peer *peer = peers_find(region, request->to_region, error);
    g_autoptr(View) view = peer ? entry_read(entry, error) : NULL;
    if (!view || !access_check_region(region->access, entry->tenant, request->to_region, error) ||
        !(view->runner->move || peer_probe(peer, peer_patience_ms(peer), error)) ||
        !view_replace(&view, entry_change(entry, note_wish, (void *)request, error)))
        return NULL;
    failpoint("move-wished");
    if (region->is_sweeper)
        drive_soon(entry);
    await_end(entry, peer, &view, error);
    return NULL;
}

/* ---- Sending */

typedef struct {
    ParcelFunc send;
    void *arg;
} Sender;

static gboolean send_if_manual(void *arg, const EtcdPair *pair, GError **error)
{
    const Sender *sender = arg;
    g_autoptr(Arena) arena = arena_new();
    Cluster__Parcel parcel = CLUSTER__PARCEL__INIT;
    parcel.snapshot = etcd_decode(pair, &stored__snapshot__descriptor, arena, error);
    return parcel.snapshot && (!parcel.snapshot->manual || sender->send(sender->arg, &parcel, error));
}

gboolean departure_send(Entry *entry, const Cluster__ReadRunnerRequest *request, ParcelFunc send, void *arg,
                        GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(View) view = entry_read(entry, error);
    const Stored__Move *move = view ? view->runner->move : NULL;
    if (!move || move->is_incoming || !g_str_equal(move->id, request->move->move_id)) {
        if (error_is(*error, ERR_NOT_FOUND))
            g_clear_error(error);
        return !*error && fail(error, ERR_ABORTED, "the move has ended");
    }
    Cluster__Parcel first = CLUSTER__PARCEL__INIT;
    first.runner = (Stored__Runner *)view->runner;
    first.mailbox = (Stored__Mailbox *)view->mailbox;
    return send(arg, &first, error) &&
           (!view->runner->manual_snapshots ||
            etcd_scan(entry->region->etcd, key_of_member(arena, KEYS_SNAPSHOTS, view->runner), NULL,
                      send_if_manual, &(Sender){ send, arg }, error)) &&
           mailbox_export(entry, view, request, send, arg, error);
}
