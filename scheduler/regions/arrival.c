#include "scheduler/regions/arrival.h"

#include "common/base/failpoint.h"
#include "common/base/text.h"
#include "scheduler/control/reconciler/place.h"
#include "scheduler/control/reconciler/reconcile.h"
#include "scheduler/mailbox/transfer.h"
#include "scheduler/nodes/precopy.h"
#include "scheduler/regions/move_data.h"
#include "scheduler/regions/move_round.h"
#include "scheduler/regions/replication.h"
#include "scheduler/state/encryption/own_keys.h"
#include "scheduler/state/runners/snapshots.h"
#include "scheduler/state/tenants/access.h"
#include "scheduler/state/tenants/quota.h"

typedef struct {
    MoveRound move_round; /* First. */
    RemoteRegion *peer;
    const char *key;
    Stored__Arrival *arrival;
    int64_t revision;               /* The revision of the arrival's record. */
    const Stored__Mailbox *mailbox; /* The original's. */
} Round;

static void round_clear(Round *round)
{
    MoveRound *move_round = &round->move_round;
    g_clear_pointer(&move_round->view, view_release);
    g_tree_unref(move_round->snapshots);
    g_ptr_array_unref(move_round->held);
    remote_store_clear(&move_round->remote);
    runner_close(move_round->handle);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Round, round_clear)

/* ---- Changes of the copy */

static gboolean begin_round(RunnerChange *change, void *unused, GError **error)
{
    change->runner.epoch++;
    return TRUE;
}

/* Makes the copy's record equal to the original's, except for the fields about this region's nodes and store.
 */
static void copy_record(Stored__Runner *runner, const Stored__Runner *original)
{
    Stored__Runner own = *runner;
    *runner = *original;
    runner->version = own.version;
    runner->state = own.state;
    runner->move = own.move;
    runner->epoch = own.epoch;
    runner->upload = own.upload;
    runner->family = own.family;
    runner->key_id = own.key_id;
    runner->snapshot = own.snapshot;
    runner->image = own.image;
    runner->next_image = own.next_image;
    runner->output = own.output;
    runner->next_node = own.next_node;
    runner->node = runner->last_node = runner->wanted_node = runner->seed_id = "";
    runner->problem = runner->node_problem = runner->move_problem = "";
    runner->n_ancestors = runner->n_automatic_snapshots = 0;
    runner->frozen = FALSE;
}

static gboolean check_admission(RunnerChange *change, GError **error)
{
    const SchedulerContext *context = change->context;
    const Stored__Runner *runner = &change->runner;
    g_autoptr(GError) failure = NULL;
    return access_check_region(context->access, runner->tenant, context->config->region, error) &&
           access_check_pool(context->access, runner->tenant, runner->spec->pool, error) &&
           quota_check_create(change, error) &&
           (place_choose(context, runner, (PlacementHints){ 0 }, change->arena, &failure) ||
            error_is(failure, ERR_EXHAUSTED) || fail(error, ERR_PRECONDITION, "%s", failure->message));
}

static gboolean begin_copy(RunnerChange *change, const Round *round, GError **error)
{
    Stored__Runner *runner = &change->runner;
    runner->state = STATE_MOVING;
    runner->move = message_new(change->arena, &stored__move__descriptor);
    runner->move->id = (char *)round->move_round.move_id;
    runner->move->region = round->arrival->from_region;
    runner->move->is_incoming = TRUE;
    copy_record(runner, round->move_round.original);
    txn_require(change->txn, round->key, 0);
    txn_put(change->txn, round->key, round->arrival, 0);
    return check_admission(change, error) && own_key_issue(change, error);
}

static gboolean import_batch(RunnerChange *change, void *arg, GError **error)
{
    return mailbox_import(change, arg, error);
}

static gboolean end_round(RunnerChange *change, void *arg, GError **error)
{
    const Round *round = arg;
    Stored__Runner *runner = &change->runner;
    copy_record(runner, round->move_round.original);
    char *node = place_suggest(change->context, runner, (PlacementHints){ 0 }, change->arena);
    runner->next_node = node ? node : "";
    txn_put(change->txn, round->key, round->arrival, 0);
    return TRUE;
}

static gboolean accept_copy(RunnerChange *change, void *arg, GError **error)
{
    const Round *round = arg;
    const Stored__Runner *original = round->move_round.original;
    Stored__Runner *runner = &change->runner;
    copy_record(runner, original);
    if (!mailbox_take_over(change, round->mailbox, error) ||
        !lifecycle_apply(runner, &(Trigger){ .kind = TRIGGER_UNLOCK_AFTER_MOVE }, error))
        return FALSE;
    runner->move = NULL;
    runner->epoch = original->epoch;
    runner->upload = original->upload;
    snapshots_take_over(change, original);
    txn_delete(change->txn, key_named(change->arena, KEYS_FORWARDINGS, runner->tenant, runner->name), NULL);
    txn_put(change->txn, round->key, round->arrival, 0);
    return TRUE;
}

static gboolean erase_copy(RunnerChange *change, void *arg, GError **error)
{
    const Round *round = arg;
    snapshots_erase(change);
    mailbox_erase(change);
    change->remove = TRUE;
    txn_put(change->txn, round->key, round->arrival, 0);
    return TRUE;
}

/* ---- A round */

/* The copy exists for as long as the arrival has no result, so a refusal is written together with the copy's
 * deletion. */
static gboolean refuse(Round *round, const char *why, GError **error)
{
    round->arrival->refusal = arena_strdup(round->move_round.arena, why);
    if (round->revision || round->move_round.view)
        return move_round_change(&round->move_round, erase_copy, round, error);
    g_autoptr(Txn) txn = txn_new();
    txn_require(txn, round->key, 0);
    txn_put(txn, round->key, round->arrival, 0);
    return txn_commit(txn, round->move_round.handle->context->etcd, error) != 0;
}

/* The name may be held by the runner itself, which has just left this region, or by a copy that has yet to be
 * dropped. */
static gboolean make_copy(Round *round, GError **error)
{
    MoveRound *move_round = &round->move_round;
    if (move_round->original->state == STATE_MOVING)
        return fail(error, ERR_PRECONDITION, "it has no copy of the runner");
    g_autoptr(GError) cause = NULL;
    g_autoptr(RunnerView) holder = runner_read(move_round->handle, &cause);
    if (holder)
        return fail(error,
                    holder->runner->move && g_str_equal(holder->runner->id, move_round->original->id)
                        ? ERR_ABORTED
                        : ERR_EXISTS,
                    "it has a runner \"%s\" already", move_round->handle->name);
    if (!error_is(cause, ERR_NOT_FOUND))
        return fail_with(error, cause);
    g_autoptr(NewRunner) draft = new_runner_begin(move_round->handle);
    return begin_copy(&draft->change, round, error) && (move_round->view = new_runner_commit(draft, error));
}

static gboolean import_batches(Round *round, RpcCall *call, GError **error)
{
    MoveRound *move_round = &round->move_round;
    for (gboolean ok = move_data_begin(move_round, error); ok;) {
        g_autoptr(Arena) arena = arena_new();
        Cluster__MoveData *parcel = rpc_receive(call, arena, error);
        if (!parcel)
            return !*error && move_data_end(move_round, error);
        ok = parcel->snapshot ? move_data_take_snapshot(move_round, parcel->snapshot, error)
                              : move_round_change(move_round, import_batch, parcel, error);
        round->arrival->receipts_revision = MAX(round->arrival->receipts_revision, parcel->receipts_revision);
    }
    return FALSE;
}

static void prepare_node(const MoveRound *move_round)
{
    const Stored__Runner *copy = move_round->view->runner;
    if (*copy->next_node && lifecycle_is_live(move_round->original))
        precopy_fetch(move_round->handle->context, copy, copy->next_node);
}

/* The round begins before the original is read. So an original that a round accepts was locked for the move
 * while that round was the latest. */
static gboolean run_round(Round *round, const Cluster__ReceiveRequest *move, GError **error)
{
    MoveRound *move_round = &round->move_round;
    if (round->revision ? !move_round_change(move_round, begin_round, NULL, error)
                        : !replication_fetch(move_round->handle->context, round->peer, "", error))
        return FALSE;
    Cluster__ReadRunnerRequest request = CLUSTER__READ_RUNNER_REQUEST__INIT;
    request.move = (Cluster__ReceiveRequest *)move;
    request.last_seq = move_round->view ? move_round->view->mailbox->last_seq : 0;
    request.receipts_revision = round->arrival->receipts_revision;
    g_autoptr(RpcCall) call = remote_region_open(round->peer, "ReadRunner", &request);
    const Cluster__MoveData *first = remote_store_open(&move_round->remote, round->peer, move->tenant, error)
                                         ? rpc_receive(call, move_round->arena, error)
                                         : NULL;
    if (!first || !first->runner || !first->mailbox)
        return !*error &&
               fail(error, ERR_INTERNAL, "region %s has sent no runner", remote_region_name(round->peer));
    move_round->original = first->runner;
    round->mailbox = first->mailbox;
    if (first->runner->version > FORMAT_VERSION)
        return fail(error, ERR_PRECONDITION,
                    "its schedulers are older than the runner's record; upgrade them");
    if ((!move_round->view && !make_copy(round, error)) || !import_batches(round, call, error))
        return FALSE;
    if (move_round->original->state != STATE_MOVING) {
        failpoint("move-copying");
        if (move_round_change(move_round, end_round, round, error))
            prepare_node(move_round);
        return !*error;
    }
    failpoint("move-accepting");
    round->arrival->is_accepted = TRUE;
    if (!(round->arrival->is_accepted = move_round_change(move_round, accept_copy, round, error)))
        return FALSE;
    failpoint("move-accepted");
    reconcile_if_due(move_round->handle, move_round->view);
    return TRUE;
}

static int compare_ids(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

static Round round_new(SchedulerContext *context, const char *tenant, const char *name, const char *move_id,
                       Arena *arena)
{
    return (Round){ .move_round = { .handle = runner_open(context, tenant, name, SCOPE_ALL_RUNNERS),
                                    .move_id = move_id,
                                    .arena = arena,
                                    .snapshots = g_tree_new(compare_ids),
                                    .held = g_ptr_array_new() },
                    .key = arena_printf(arena, KEYS_ARRIVALS "%s", move_id) };
}

static gboolean has_result(const Stored__Arrival *arrival)
{
    return arrival->is_accepted || *arrival->refusal;
}

/* While the original runs, a snapshot that it has named may be collected before it is read. */
static gboolean is_retryable(const Round *round, const GError *cause)
{
    const Stored__Runner *original = round->move_round.original;
    return !original || error_is_transient(cause) || error_is(cause, ERR_ABORTED) ||
           error_is(cause, ERR_CANCELLED) ||
           (error_is(cause, ERR_DAMAGED) && original->state != STATE_MOVING);
}

const Stored__Arrival *arrival_receive(SchedulerContext *context, RemoteRegion *peer,
                                       const Cluster__ReceiveRequest *request, Arena *arena, GError **error)
{
    if (!name_check("tenant", request->tenant, error) || !name_check("runner", request->name, error) ||
        !name_check("move", request->move_id, error))
        return NULL;
    g_auto(Round) round = round_new(context, request->tenant, request->name, request->move_id, arena);
    round.peer = peer;
    round.arrival = etcd_get_with_revision(context->etcd, round.key, &stored__arrival__descriptor,
                                           &round.revision, arena, error);
    if (*error || (round.arrival && has_result(round.arrival)))
        return round.arrival;
    if (!round.arrival) {
        round.arrival = message_new(arena, &stored__arrival__descriptor);
        round.arrival->version = FORMAT_VERSION;
        round.arrival->tenant = request->tenant;
        round.arrival->name = request->name;
        round.arrival->from_region = (char *)remote_region_name(peer);
    }
    g_autoptr(GError) cause = NULL;
    if (run_round(&round, request, &cause))
        return round.arrival;
    gboolean is_final = error_is(cause, ERR_DENIED) || !is_retryable(&round, cause);
    return (is_final ? refuse(&round, cause->message, error) : fail_with(error, cause)) ? round.arrival
                                                                                        : NULL;
}

/* ---- Afterwards */

static gboolean has_ended_at_source(SchedulerContext *context, const Stored__Arrival *arrival,
                                    const char *move_id, Arena *arena)
{
    RemoteRegion *peer = remote_regions_lookup(context, arrival->from_region);
    g_autoptr(GError) silence = NULL;
    Cluster__LocateRequest request = CLUSTER__LOCATE_REQUEST__INIT;
    request.tenant = arrival->tenant;
    request.name = arrival->name;
    const Cluster__Location *location =
        peer && !remote_region_is_silent(peer)
            ? remote_region_call(peer, "Locate", &request, remote_region_timeout_ms(peer), arena, &silence)
            : NULL;
    return location ? !g_str_equal(location->move_id, move_id) : !peer && !has_result(arrival);
}

static gboolean tidy(void *context, const EtcdPair *pair, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const char *move_id = pair->key + strlen(KEYS_ARRIVALS);
    Stored__Arrival *arrival = etcd_decode(pair, &stored__arrival__descriptor, arena, error);
    if (!arrival || !has_ended_at_source(context, arrival, move_id, arena))
        return arrival != NULL;
    g_auto(Round) round = round_new(context, arrival->tenant, arrival->name, move_id, arena);
    round.arrival = arrival;
    round.revision = pair->revision;
    if (!has_result(arrival))
        return refuse(&round, "the move has been called off", error);
    g_autoptr(Txn) txn = txn_new();
    txn_delete(txn, pair->key, NULL);
    return txn_commit(txn, round.move_round.handle->context->etcd, error) != 0;
}

gboolean arrivals_tidy(SchedulerContext *context, GError **error)
{
    return etcd_scan(context->etcd, KEYS_ARRIVALS, NULL, tidy, context, error);
}
