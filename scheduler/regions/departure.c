#include "scheduler/regions/departure.h"

#include "common/base/failpoint.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "scheduler/control/reconciler/node_client.h"
#include "scheduler/control/reconciler/reconcile.h"
#include "scheduler/control/requests/await.h"
#include "scheduler/control/requests/deadline.h"
#include "scheduler/nodes/evacuation.h"
#include "scheduler/nodes/precopy.h"
#include "scheduler/regions/remote_regions.h"
#include "scheduler/state/runners/snapshots.h"
#include "scheduler/state/tenants/access.h"

#define ID_BYTES 12
#define MOVES_AT_ONCE 8
#define COPY_ROUNDS 4
#define COPY_AGAIN_MS 10000
#define FAILED_ROUNDS 3
#define LIMIT_PROBLEM_BYTES 1024
#define SILENCE_TIMEOUT_MS 5000
#define RECHECK_MS 250

typedef struct {
    RunnerHandle *handle;
    char *id; /* The id of the move that the counts are for. */
    int rounds, failures;
    int64_t copy_at; /* While the move waits for the runner's work: when to copy the disk again. */
    const char *problem;
} Departure;

/* ---- Changes */

static gboolean check_current(const RunnerChange *change, const Departure *departure, GError **error)
{
    return (change->runner.move && g_str_equal(change->runner.move->id, departure->id)) ||
           fail(error, ERR_ABORTED, "the move has ended");
}

/* A move that the first release of Torpor began has no deadline, and does not wait. */
static gboolean is_forced(const Stored__Move *move)
{
    return !move->patience || deadline_terms_force_now(move->patience);
}

/* One that has only been frozen is left asleep. */
static gboolean leave(RunnerChange *change, void *departure, GError **error)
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
        return lifecycle_apply(runner, &(Trigger){ .kind = TRIGGER_LOCK_FOR_MOVE }, error);
    if (runner->state != STATE_RUNNING)
        return TRUE;
    gboolean wakes = !runner->frozen || runner->spec->idle->hibernate_ms == NEVER_MS;
    Trigger cause = { .kind = is_forced(runner->move) ? TRIGGER_HIBERNATE : TRIGGER_IDLE,
                      .epoch = runner->epoch,
                      .hibernation = runner->hibernation };
    runner->move_problem = "";
    return lifecycle_apply(runner, &cause, error) &&
           (!wakes || lifecycle_apply(runner, &(Trigger){ .kind = TRIGGER_WAKE }, error));
}

/* The runner is busy with the departure's `problem`, so the move waits for it, or begins to again. */
static gboolean note_blocker(RunnerChange *change, void *arg, GError **error)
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

/* Calls the move off. For a runner that is locked for the move, this is refused unless the change is
 * `allowed_while_moving`. */
static gboolean stay(RunnerChange *change, const char *problem, GError **error)
{
    if (change->runner.state == STATE_MOVING &&
        !lifecycle_apply(&change->runner, &(Trigger){ .kind = TRIGGER_UNLOCK_AFTER_MOVE }, error))
        return FALSE;
    change->runner.move = NULL;
    change->runner.move_problem = arena_take(change->arena, text_cut(problem, LIMIT_PROBLEM_BYTES));
    return TRUE;
}

static gboolean give_up(RunnerChange *change, void *departure, GError **error)
{
    return check_current(change, departure, error) && stay(change, ((Departure *)departure)->problem, error);
}

/* Unlocks the runner after the destination has refused it. */
static gboolean take_back(RunnerChange *change, void *departure, GError **error)
{
    change->allowed_while_moving = TRUE;
    return give_up(change, departure, error);
}

static gboolean hand_over(RunnerChange *change, void *departure, GError **error)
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
    change->remove = change->allowed_while_moving = TRUE;
    return TRUE;
}

static gboolean apply(Departure *departure, RunnerChangeFunc func, const char *problem, GError **error)
{
    departure->problem = problem;
    g_autoptr(RunnerView) view = runner_change(departure->handle, func, departure, error);
    if (view && problem && func != note_blocker)
        log_runner(warning, departure->handle->name, "its move is called off: %s", problem);
    if (view && view->runner)
        reconcile_if_due(departure->handle, view);
    return view != NULL;
}

/* ---- Steps */

/* Has the destination run a round of copying. If that accepts or refuses the runner, the move ends. */
static gboolean have_copied(Departure *departure, RemoteRegion *peer, const Stored__Runner *runner,
                            gboolean *has_ended, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Cluster__ReceiveRequest request = CLUSTER__RECEIVE_REQUEST__INIT;
    request.move_id = departure->id;
    request.tenant = runner->tenant;
    request.name = runner->name;
    const Stored__Arrival *arrival = remote_region_call(peer, "Receive", &request, 0, arena, error);
    if (!(*has_ended = arrival && (arrival->is_accepted || *arrival->refusal)))
        return arrival != NULL;
    if (!arrival->is_accepted)
        return apply(
            departure, take_back,
            arena_printf(arena, "region %s has refused it: %s", remote_region_name(peer), arrival->refusal),
            error);
    failpoint("move-answered");
    if (!apply(departure, hand_over, NULL, error))
        return FALSE;
    log_runner(info, runner->name, "it has moved to region %s", remote_region_name(peer));
    node_stop_runner(departure->handle->context, runner, runner->last_node, TRUE);
    return TRUE;
}

static gboolean leave_once_quiesced(Departure *departure, const Stored__Runner *runner, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const char *blocker = runner->state == STATE_RUNNING
                              ? evacuation_quiesce(departure->handle->context, runner, FALSE, arena, error)
                              : "";
    if (!blocker)
        return FALSE;
    if (!*blocker || is_forced(runner->move))
        return apply(departure, leave, NULL, error);
    if (deadline_terms_expired(runner->move->patience))
        return apply(departure, give_up,
                     arena_printf(arena, "at the deadline, %s; allow more time, or interrupt it with --force",
                                  blocker),
                     error);
    coro_sleep(RECHECK_MS);
    return apply(departure, note_blocker, blocker, error);
}

static gboolean precopy(Departure *departure, RemoteRegion *peer, const Stored__Runner *runner,
                        GError **error)
{
    const SchedulerContext *context = departure->handle->context;
    g_autoptr(GError) cause = NULL;
    int64_t short_until = deadline_in(PRECOPY_SHORT_ROUND_MS);
    gboolean is_running = runner->state == STATE_RUNNING, has_ended = FALSE;
    if ((is_running && !precopy_store(context, runner, &cause)) ||
        !have_copied(departure, peer, runner, &has_ended, &cause)) {
        gboolean is_retryable = error_is_transient(cause) || error_is(cause, ERR_ABORTED) ||
                                ++departure->failures < FAILED_ROUNDS;
        return is_retryable ? fail_with(error, cause) : apply(departure, give_up, cause->message, error);
    }
    failpoint("move-copied");
    if (has_ended || (is_running && deadline_passed(short_until) && ++departure->rounds < COPY_ROUNDS))
        return TRUE;
    departure->copy_at = deadline_in(COPY_AGAIN_MS);
    return TRUE;
}

/* Sets *is_idle if there is nothing to do. */
static gboolean take_step(Departure *departure, gboolean *is_idle, GError **error)
{
    g_autoptr(RunnerView) view = runner_read(departure->handle, error);
    if (!view)
        return FALSE;
    const Stored__Runner *runner = view->runner;
    *is_idle = !runner->move || runner->move->is_incoming || runner->state == STATE_DELETING;
    if (*is_idle)
        return TRUE;
    if (g_strcmp0(departure->id, runner->move->id) != 0) {
        g_free(departure->id);
        *departure = (Departure){ .handle = departure->handle, .id = g_strdup(runner->move->id) };
    }
    RemoteRegion *peer = remote_regions_lookup(departure->handle->context, runner->move->region);
    if (!peer) {
        *is_idle = runner->move->is_leaving;
        return *is_idle || apply(departure, give_up, "its destination is not among the peers", error);
    }
    if (!runner->move->is_leaving)
        return deadline_passed(departure->copy_at) ? precopy(departure, peer, runner, error)
                                                   : leave_once_quiesced(departure, runner, error);
    failpoint("move-leaving");
    while (view->runner->state == STATE_HIBERNATING)
        if (!await_progress(departure->handle, &view, error))
            return FALSE;
    if (view->runner->state == STATE_RUNNING && !*view->runner->problem)
        return apply(departure, note_blocker, "new work has come", error);
    if (view->runner->state == STATE_RUNNING) {
        g_autofree char *problem = g_strconcat("it did not hibernate: ", view->runner->problem, NULL);
        return apply(departure, give_up, problem, error);
    }
    if (!apply(departure, leave, NULL, error))
        return FALSE;
    failpoint("move-locked");
    return have_copied(departure, peer, view->runner, &(gboolean){ 0 }, error);
}

static void drive(void *arg)
{
    static Semaphore slots = { .limit = MOVES_AT_ONCE };
    g_autoptr(RunnerHandle) handle = arg;
    Departure departure = { .handle = handle };
    for (int64_t delay_ms = 10; handle->context->is_sweeper;) {
        g_autoptr(GError) error = NULL;
        g_autoptr(Permit) slot = semaphore_take(&slots);
        gboolean is_idle = FALSE;
        if (take_step(&departure, &is_idle, &error) && !is_idle)
            continue;
        if (is_idle || error_is(error, ERR_NOT_FOUND))
            break;
        if (delay_ms == 10 && !error_is(error, ERR_ABORTED))
            log_runner(warning, handle->name, "move: %s", error->message);
        g_clear_pointer(&slot, semaphore_release);
        coro_back_off(&delay_ms, 1000);
    }
    g_free(departure.id);
    handle->jobs->departing = FALSE;
}

static void drive_soon(RunnerHandle *handle)
{
    if (!handle->jobs->departing) {
        handle->jobs->departing = TRUE;
        coro_spawn(drive, runner_open_for_background(handle));
    }
}

static gboolean drive_one(void *context, const EtcdPair *pair, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const Stored__IndexEntry *pointer = etcd_decode(pair, &stored__index_entry__descriptor, arena, error);
    g_autoptr(RunnerHandle) handle =
        pointer ? runner_open(context, pointer->tenant, pointer->name, SCOPE_ALL_RUNNERS) : NULL;
    if (handle)
        drive_soon(handle);
    return handle != NULL;
}

gboolean departures_drive(SchedulerContext *context, GError **error)
{
    return etcd_scan(context->etcd, KEYS_DEPARTURES, NULL, drive_one, context, error);
}

/* ---- The request */

static gboolean call_off(RunnerChange *change, void *arg, GError **error)
{
    const Api__MoveRunnerRequest *request = arg;
    const Stored__Move *move = change->runner.move;
    if (!move || move->is_incoming)
        return check_not_deleting(&change->runner, error) && lifecycle_check_here(&change->runner, error);
    change->allowed_while_moving = request->force;
    if (request->force && remote_regions_lookup(change->context, move->region))
        return fail(
            error, ERR_PRECONDITION,
            "region %s may have taken the runner; if it is gone for good, first take it out of the peers",
            move->region);
    return stay(change, "it has been called off", error);
}

/* A second request for the same move changes its terms. */
static gboolean record_request(RunnerChange *change, void *arg, GError **error)
{
    const Api__MoveRunnerRequest *request = arg;
    Stored__Runner *runner = &change->runner;
    Stored__TurnDeadline *deadline_terms =
        deadline_terms_new(request->force, request->deadline_ms, change->arena, error);
    if (!deadline_terms || !check_not_deleting(runner, error))
        return FALSE;
    if (runner->move && !runner->move->is_incoming && g_str_equal(runner->move->region, request->to_region)) {
        runner->move = arena_copy(change->arena, runner->move, sizeof *runner->move);
        runner->move->patience = runner->state == STATE_MOVING ? runner->move->patience : deadline_terms;
        return TRUE;
    }
    if (!lifecycle_check_here(runner, error) || !lifecycle_check_not_ephemeral(runner, "move", error))
        return FALSE;
    if (runner->move)
        return fail(
            error, ERR_PRECONDITION,
            "runner \"%s\" is being moved to region %s; wait for that, or call it off with --region %s",
            runner->name, runner->move->region, change->context->config->region);
    runner->move_problem = "";
    runner->move = message_new(change->arena, &stored__move__descriptor);
    runner->move->id = arena_take(change->arena, random_hex(ID_BYTES));
    runner->move->region = request->to_region;
    runner->move->patience = deadline_terms;
    return TRUE;
}

static gboolean await_end(RunnerHandle *handle, const RemoteRegion *peer, RunnerView **view, GError **error)
{
    g_autofree char *id = g_strdup((*view)->runner->move->id);
    for (int64_t deadline = FOREVER; (*view)->runner->move && g_str_equal((*view)->runner->move->id, id);) {
        deadline = remote_region_is_silent(peer) ? MIN(deadline, deadline_in(SILENCE_TIMEOUT_MS)) : FOREVER;
        if (deadline_passed(deadline))
            return fail(error, ERR_UNAVAILABLE, "region %s does not answer; the move goes on when it does",
                        remote_region_name(peer));
        if (!runner_await_change(handle, view, deadline_in(RECHECK_MS), error))
            return FALSE;
    }
    return fail(error, ERR_PRECONDITION, "runner \"%s\" has not moved: %s", handle->name,
                (*view)->runner->move_problem);
}

static RunnerView *keep_here(RunnerHandle *handle, const Api__MoveRunnerRequest *request, GError **error)
{
    g_autoptr(RunnerView) view = runner_change(handle, call_off, (void *)request, error);
    if (view)
        reconcile_if_due(handle, view);
    return view && (!view->runner->wake_wanted || await_running(handle, &view, error))
               ? g_steal_pointer(&view)
               : NULL;
}

RunnerView *departure_request(RunnerHandle *handle, const Api__MoveRunnerRequest *request, GError **error)
{
    SchedulerContext *context = handle->context;
    if (g_str_equal(request->to_region, context->config->region))
        return keep_here(handle, request, error);
    RemoteRegion *peer = remote_regions_find(context, request->to_region, error);
    g_autoptr(RunnerView) view = peer ? runner_read(handle, error) : NULL;
    if (!view || !access_check_region(context->access, handle->tenant, request->to_region, error) ||
        !(view->runner->move || remote_region_probe(peer, remote_region_timeout_ms(peer), error)) ||
        !view_replace(&view, runner_change(handle, record_request, (void *)request, error)))
        return NULL;
    failpoint("move-wished");
    if (context->is_sweeper)
        drive_soon(handle);
    await_end(handle, peer, &view, error);
    return NULL;
}

/* ---- Sending */

typedef struct {
    MoveBatchFunc send;
    void *arg;
} Sender;

static gboolean send_if_manual(void *arg, const EtcdPair *pair, GError **error)
{
    const Sender *sender = arg;
    g_autoptr(Arena) arena = arena_new();
    Cluster__MoveData parcel = CLUSTER__MOVE_DATA__INIT;
    parcel.snapshot = etcd_decode(pair, &stored__snapshot__descriptor, arena, error);
    return parcel.snapshot && (!parcel.snapshot->manual || sender->send(sender->arg, &parcel, error));
}

gboolean departure_send(RunnerHandle *handle, const Cluster__ReadRunnerRequest *request, MoveBatchFunc send,
                        void *arg, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(RunnerView) view = runner_read(handle, error);
    const Stored__Move *move = view ? view->runner->move : NULL;
    if (!move || move->is_incoming || !g_str_equal(move->id, request->move->move_id)) {
        if (error_is(*error, ERR_NOT_FOUND))
            g_clear_error(error);
        return !*error && fail(error, ERR_ABORTED, "the move has ended");
    }
    Cluster__MoveData first = CLUSTER__MOVE_DATA__INIT;
    first.runner = (Stored__Runner *)view->runner;
    first.mailbox = (Stored__Mailbox *)view->mailbox;
    return send(arg, &first, error) &&
           (!view->runner->manual_snapshots ||
            etcd_scan(handle->context->etcd, key_of_member(arena, KEYS_SNAPSHOTS, view->runner), NULL,
                      send_if_manual, &(Sender){ .send = send, .arg = arg }, error)) &&
           mailbox_export(handle, view, request, send, arg, error);
}
