#include "scheduler/regions/arrival.h"

#include "common/base/failpoint.h"
#include "common/base/text.h"
#include "scheduler/control/place.h"
#include "scheduler/control/reconcile.h"
#include "scheduler/mailbox/transfer.h"
#include "scheduler/nodes/ahead.h"
#include "scheduler/regions/landing.h"
#include "scheduler/regions/sharing.h"
#include "scheduler/state/access.h"
#include "scheduler/state/own_keys.h"
#include "scheduler/state/quota.h"
#include "scheduler/state/snapshots.h"

typedef struct {
    Landing landing; /* First. */
    Peer *peer;
    const char *key;
    Stored__Arrival *arrival;
    int64_t revision;               /* Of that. */
    const Stored__Mailbox *mailbox; /* The original's. */
} Round;

static void round_clear(Round *round)
{
    Landing *landing = &round->landing;
    g_clear_pointer(&landing->view, view_release);
    g_tree_unref(landing->snapshots);
    g_ptr_array_unref(landing->held);
    remote_clear(&landing->remote);
    entry_release(landing->entry);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Round, round_clear)

/* ---- Changes of the copy */

static gboolean is_copy_of(const Stored__Runner *runner, const char *move_id)
{
    return lifecycle_is_incoming(runner) && g_str_equal(runner->move->id, move_id);
}

typedef struct {
    const Landing *landing;
    ChangeFunc func;
    void *arg;
} Guarded;

static gboolean in_turn(Change *change, void *arg, GError **error)
{
    const Guarded *guarded = arg;
    const View *last = guarded->landing->view;
    change->breaks_seal = TRUE;
    if (!is_copy_of(&change->runner, guarded->landing->move_id) ||
        (last && change->runner.epoch != last->runner->epoch))
        return fail(error, ERR_ABORTED, "a later round of the move has begun, or it has ended");
    return guarded->func(change, guarded->arg, error);
}

gboolean landing_change(Landing *landing, ChangeFunc func, void *arg, GError **error)
{
    View *view = entry_change(landing->entry, in_turn, &(Guarded){ landing, func, arg }, error);
    if (error_is(*error, ERR_NOT_FOUND))
        error_recode(error, ERR_ABORTED);
    if (view && landing->view)
        view_release(landing->view);
    landing->view = view ? view : landing->view;
    return view != NULL;
}

static gboolean take_turn(Change *change, void *unused, GError **error)
{
    change->runner.epoch++;
    return TRUE;
}

/* Makes the record that of the original, but for all that is about this region's nodes and store. */
static void dress(Stored__Runner *runner, const Stored__Runner *original)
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

static gboolean check_welcome(Change *change, GError **error)
{
    const Region *region = change->region;
    const Stored__Runner *runner = &change->runner;
    g_autoptr(GError) setback = NULL;
    return access_check_region(region->access, runner->tenant, region->config->region, error) &&
           access_check_pool(region->access, runner->tenant, runner->spec->pool, error) &&
           quota_check_birth(change, error) &&
           (place_choose(region, runner, (Hints){ 0 }, change->arena, &setback) ||
            error_is(setback, ERR_EXHAUSTED) || fail(error, ERR_PRECONDITION, "%s", setback->message));
}

static gboolean begin_copy(Change *change, void *arg, GError **error)
{
    const Round *round = arg;
    Stored__Runner *runner = &change->runner;
    runner->state = STATE_MOVING;
    runner->move = message_new(change->arena, &stored__move__descriptor);
    runner->move->id = (char *)round->landing.move_id;
    runner->move->region = round->arrival->from_region;
    runner->move->is_incoming = TRUE;
    dress(runner, round->landing.original);
    txn_require(change->txn, round->key, 0);
    txn_put(change->txn, round->key, round->arrival, 0);
    return check_welcome(change, error) && own_key_issue(change, error);
}

static gboolean take_parcel(Change *change, void *arg, GError **error)
{
    return mailbox_import(change, arg, error);
}

static gboolean end_round(Change *change, void *arg, GError **error)
{
    const Round *round = arg;
    Stored__Runner *runner = &change->runner;
    dress(runner, round->landing.original);
    char *node = place_choose(change->region, runner, (Hints){ 0 }, change->arena, NULL);
    runner->next_node = node ? node : "";
    txn_put(change->txn, round->key, round->arrival, 0);
    return TRUE;
}

static gboolean accept_copy(Change *change, void *arg, GError **error)
{
    const Round *round = arg;
    const Stored__Runner *original = round->landing.original;
    Stored__Runner *runner = &change->runner;
    dress(runner, original);
    if (!mailbox_take_over(change, round->mailbox, error) ||
        !lifecycle_apply(runner, &(Cause){ CAUSE_UNSEAL }, error))
        return FALSE;
    runner->move = NULL;
    runner->epoch = original->epoch;
    runner->upload = original->upload;
    snapshots_take_over(change, original);
    txn_delete(change->txn, key_named(change->arena, KEYS_FORWARDINGS, runner->tenant, runner->name), NULL);
    txn_put(change->txn, round->key, round->arrival, 0);
    return TRUE;
}

static gboolean erase_copy(Change *change, void *arg, GError **error)
{
    const Round *round = arg;
    snapshots_erase(change);
    mailbox_erase(change);
    change->remove = TRUE;
    txn_put(change->txn, round->key, round->arrival, 0);
    return TRUE;
}

/* ---- A round */

/* While the record has no verdict, there is a copy; and a verdict is written with the end of that. */
static gboolean refuse(Round *round, const char *why, GError **error)
{
    round->arrival->refusal = arena_strdup(round->landing.arena, why);
    if (round->revision || round->landing.view)
        return landing_change(&round->landing, erase_copy, round, error);
    g_autoptr(Txn) txn = txn_new();
    txn_require(txn, round->key, 0);
    txn_put(txn, round->key, round->arrival, 0);
    return txn_commit(txn, round->landing.entry->region->etcd, error) != 0;
}

/* The name may be held by the runner itself, which has just left this region, or by a copy that has yet to be
 * dropped. */
static gboolean make_copy(Round *round, GError **error)
{
    Landing *landing = &round->landing;
    if (landing->original->state == STATE_MOVING)
        return fail(error, ERR_PRECONDITION, "it has no copy of the runner");
    g_autoptr(GError) cause = NULL;
    g_autoptr(View) holder = entry_read(landing->entry, &cause);
    if (holder)
        return fail(error,
                    holder->runner->move && g_str_equal(holder->runner->id, landing->original->id)
                        ? ERR_ABORTED
                        : ERR_EXISTS,
                    "it has a runner \"%s\" already", landing->entry->name);
    if (!error_is(cause, ERR_NOT_FOUND))
        return fail_with(error, cause);
    return (landing->view = entry_create(landing->entry, begin_copy, round, error)) != NULL;
}

static gboolean take_parcels(Round *round, RpcCall *call, GError **error)
{
    Landing *landing = &round->landing;
    for (gboolean ok = luggage_begin(landing, error); ok;) {
        g_autoptr(Arena) arena = arena_new();
        Cluster__Parcel *parcel = rpc_receive(call, arena, error);
        if (!parcel)
            return !*error && luggage_end(landing, error);
        ok = parcel->snapshot ? luggage_take_snapshot(landing, parcel->snapshot, error)
                              : landing_change(landing, take_parcel, parcel, error);
        round->arrival->receipts_revision = MAX(round->arrival->receipts_revision, parcel->receipts_revision);
    }
    return FALSE;
}

static void prepare_node(const Landing *landing)
{
    const Stored__Runner *copy = landing->view->runner;
    if (*copy->next_node && lifecycle_is_live(landing->original))
        ahead_fetch(landing->entry->region, copy, copy->next_node);
}

/* The turn is taken before the original is read, so what a round accepts was sealed while it had the turn. */
static gboolean run_round(Round *round, const Cluster__ReceiveRequest *move, GError **error)
{
    Landing *landing = &round->landing;
    if (round->revision ? !landing_change(landing, take_turn, NULL, error)
                        : !sharing_fetch(landing->entry->region, round->peer, "", error))
        return FALSE;
    Cluster__ReadRunnerRequest request = CLUSTER__READ_RUNNER_REQUEST__INIT;
    request.move = (Cluster__ReceiveRequest *)move;
    request.last_seq = landing->view ? landing->view->mailbox->last_seq : 0;
    request.receipts_revision = round->arrival->receipts_revision;
    g_autoptr(RpcCall) call = peer_open(round->peer, "ReadRunner", &request);
    const Cluster__Parcel *first = remote_open(&landing->remote, round->peer, move->tenant, error)
                                       ? rpc_receive(call, landing->arena, error)
                                       : NULL;
    if (!first || !first->runner || !first->mailbox)
        return !*error && fail(error, ERR_INTERNAL, "region %s has sent no runner", peer_name(round->peer));
    landing->original = first->runner;
    round->mailbox = first->mailbox;
    if (first->runner->version > FORMAT_VERSION)
        return fail(error, ERR_PRECONDITION,
                    "its schedulers are older than the runner's record; upgrade them");
    if ((!landing->view && !make_copy(round, error)) || !take_parcels(round, call, error))
        return FALSE;
    if (landing->original->state != STATE_MOVING) {
        failpoint("move-copying");
        if (landing_change(landing, end_round, round, error))
            prepare_node(landing);
        return !*error;
    }
    failpoint("move-accepting");
    round->arrival->is_accepted = TRUE;
    if (!(round->arrival->is_accepted = landing_change(landing, accept_copy, round, error)))
        return FALSE;
    failpoint("move-accepted");
    reconcile_if_due(landing->entry, landing->view);
    return TRUE;
}

static int compare_ids(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

static Round round_new(Region *region, const char *tenant, const char *name, const char *move_id,
                       Arena *arena)
{
    return (Round){ { entry_open(region, tenant, name), move_id, arena, .snapshots = g_tree_new(compare_ids),
                      g_ptr_array_new() },
                    .key = arena_printf(arena, KEYS_ARRIVALS "%s", move_id) };
}

static gboolean has_verdict(const Stored__Arrival *arrival)
{
    return arrival->is_accepted || *arrival->refusal;
}

/* While the original runs, a snapshot that it has named may be collected before it is read. */
static gboolean may_pass(const Round *round, const GError *cause)
{
    const Stored__Runner *original = round->landing.original;
    return !original || error_is_transient(cause) || error_is(cause, ERR_ABORTED) ||
           error_is(cause, ERR_CANCELLED) ||
           (error_is(cause, ERR_DAMAGED) && original->state != STATE_MOVING);
}

const Stored__Arrival *arrival_receive(Region *region, Peer *peer, const Cluster__ReceiveRequest *request,
                                       Arena *arena, GError **error)
{
    if (!name_check("tenant", request->tenant, error) || !name_check("runner", request->name, error) ||
        !name_check("move", request->move_id, error))
        return NULL;
    g_auto(Round) round = round_new(region, request->tenant, request->name, request->move_id, arena);
    round.peer = peer;
    round.arrival = etcd_get_with_revision(region->etcd, round.key, &stored__arrival__descriptor,
                                           &round.revision, arena, error);
    if (*error || (round.arrival && has_verdict(round.arrival)))
        return round.arrival;
    if (!round.arrival) {
        round.arrival = message_new(arena, &stored__arrival__descriptor);
        round.arrival->version = FORMAT_VERSION;
        round.arrival->tenant = request->tenant;
        round.arrival->name = request->name;
        round.arrival->from_region = (char *)peer_name(peer);
    }
    g_autoptr(GError) cause = NULL;
    if (run_round(&round, request, &cause))
        return round.arrival;
    gboolean is_final = error_is(cause, ERR_DENIED) || !may_pass(&round, cause);
    return (is_final ? refuse(&round, cause->message, error) : fail_with(error, cause)) ? round.arrival
                                                                                        : NULL;
}

/* ---- Afterwards */

static gboolean has_ended_at_source(Region *region, const Stored__Arrival *arrival, const char *move_id,
                                    Arena *arena)
{
    Peer *peer = peers_find(region, arrival->from_region, NULL);
    g_autoptr(GError) silence = NULL;
    Cluster__LocateRequest request = CLUSTER__LOCATE_REQUEST__INIT;
    request.tenant = arrival->tenant;
    request.name = arrival->name;
    const Cluster__Location *location =
        peer && !peer_is_silent(peer)
            ? peer_call(peer, "Locate", &request, peer_patience_ms(peer), arena, &silence)
            : NULL;
    return location ? !g_str_equal(location->move_id, move_id) : !peer && !has_verdict(arrival);
}

static gboolean tidy(void *region, const EtcdPair *pair, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const char *move_id = pair->key + strlen(KEYS_ARRIVALS);
    Stored__Arrival *arrival = etcd_decode(pair, &stored__arrival__descriptor, arena, error);
    if (!arrival || !has_ended_at_source(region, arrival, move_id, arena))
        return arrival != NULL;
    g_auto(Round) round = round_new(region, arrival->tenant, arrival->name, move_id, arena);
    round.arrival = arrival;
    round.revision = pair->revision;
    if (!has_verdict(arrival))
        return refuse(&round, "the move has been called off", error);
    g_autoptr(Txn) txn = txn_new();
    txn_delete(txn, pair->key, NULL);
    return txn_commit(txn, round.landing.entry->region->etcd, error) != 0;
}

gboolean arrivals_tidy(Region *region, GError **error)
{
    return etcd_scan(region->etcd, KEYS_ARRIVALS, NULL, tidy, region, error);
}
