#include "scheduler/nodes/evacuation.h"

#include "common/base/text.h"
#include "scheduler/control/reconciler/node_client.h"
#include "scheduler/control/reconciler/place.h"
#include "scheduler/control/requests/await.h"
#include "scheduler/control/requests/runners.h"
#include "scheduler/nodes/precopy.h"
#include "scheduler/state/cluster/fleet.h"

#define QUIESCE_TIMEOUT_MS 10000
#define RETRY_MS 250
#define COPY_ROUNDS 3
#define COPY_AGAIN_MS 10000
#define EVACUATION_OF_EPHEMERAL "it is ephemeral, so it stays until it is deleted; --force destroys it"

static void note(Evacuation *evacuation, const char *blocker)
{
    char *copy = g_strdup(blocker);
    g_free(evacuation->blocker);
    evacuation->blocker = copy;
}

const char *evacuation_quiesce(const SchedulerContext *context, const Stored__Runner *runner,
                               gboolean only_look, Arena *arena, GError **error)
{
    if (runner->spec->ephemeral)
        return EVACUATION_OF_EPHEMERAL;
    Cluster__SettleRunnerRequest request = CLUSTER__SETTLE_RUNNER_REQUEST__INIT;
    request.instance = instance_of(runner, arena);
    request.only_look = only_look;
    const Cluster__Quiescence *settlement =
        fleet_call(context->fleet, runner->node, "SettleRunner", &request, QUIESCE_TIMEOUT_MS, arena, error);
    return settlement ? settlement->blocker : NULL;
}

/* ---- Copying ahead */

/* The others that have a destination count there, until the cache has them on some other node. */
static GHashTable *sum_promises(const NodeDrain *node_drain, Arena *arena)
{
    GHashTable *promised = g_hash_table_new(g_str_hash, g_str_equal);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, node_drain->evacuations);
    for (void *value; g_hash_table_iter_next(&iterator, NULL, &value);) {
        const Evacuation *other = value;
        const ActiveRunner *active =
            fleet_find_active(node_drain->context->fleet, other->handle->tenant, other->handle->name);
        if (!other->destination || (active && *active->node && !g_str_equal(active->node, node_drain->node)))
            continue;
        const Load *sum = g_hash_table_lookup(promised, other->destination);
        Load more = sum ? load_plus(*sum, other->load) : other->load;
        g_hash_table_insert(promised, other->destination, arena_copy(arena, &more, sizeof more));
    }
    return promised;
}

static void choose_destination(Evacuation *evacuation, const Stored__Runner *runner, Arena *arena)
{
    g_autofree char *earlier = g_steal_pointer(&evacuation->destination);
    g_autoptr(GHashTable) promised = sum_promises(evacuation->node_drain, arena);
    Stored__Runner trial = *runner;
    trial.last_node = runner->node;
    trial.next_node = earlier ? earlier : runner->next_node;
    evacuation->load = load_of(runner->spec->resources);
    evacuation->destination =
        g_strdup(place_suggest(evacuation->node_drain->context, &trial,
                               (PlacementHints){ .failures = NULL, .promised = promised }, arena));
}

static void prepare_destination(Evacuation *evacuation, const Stored__Runner *runner, Arena *arena)
{
    if (!evacuation->was_busy)
        note(evacuation, arena_printf(arena, "its disk is being copied to %s", evacuation->destination));
    precopy_fetch(evacuation->node_drain->context, runner, evacuation->destination);
}

/* A hibernation that fails costs a restart of the process, so the store is tried first while the runner goes
 * on. */
static gboolean store_changes(Evacuation *evacuation, const Stored__Runner *runner, GError **error)
{
    if (!evacuation->was_busy)
        note(evacuation, "its disk is being stored");
    return precopy_store(evacuation->node_drain->context, runner, error) ||
           fail_in(error, "its disk cannot be stored: ");
}

static gboolean precopy(Evacuation *evacuation, const Stored__Runner *runner, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    if (!runner->frozen || runner->spec->idle->hibernate_ms == NEVER_MS)
        choose_destination(evacuation, runner, arena);
    for (int round = 0; round < COPY_ROUNDS; round++) {
        int64_t short_until = deadline_in(PRECOPY_SHORT_ROUND_MS);
        if (!store_changes(evacuation, runner, error))
            return FALSE;
        g_autoptr(RunnerView) stored =
            evacuation->destination ? runner_read(evacuation->handle, error) : NULL;
        if (stored && g_str_equal(stored->runner->id, runner->id))
            prepare_destination(evacuation, stored->runner, arena);
        if (!stored || !deadline_passed(short_until))
            break;
    }
    evacuation->copy_at = *error ? 0 : deadline_in(COPY_AGAIN_MS);
    return !*error;
}

/* ---- Leaving */

typedef struct {
    const Stored__Runner *seen;
    char *destination;
    gboolean by_force, wakes;
} SwapCall;

static gboolean order_out(RunnerChange *change, void *arg, GError **error)
{
    const SwapCall *order = arg;
    Stored__Runner *runner = &change->runner;
    if (!g_str_equal(runner->id, order->seen->id) || runner->epoch != order->seen->epoch ||
        runner->state != STATE_RUNNING || (runner->swap && !order->by_force))
        return fail(error, ERR_ABORTED, "%s", runner->swap ? "its code is being swapped" : "it has moved on");
    runner->next_node = order->destination ? order->destination : "";
    Trigger cause = { .kind = order->by_force ? TRIGGER_HIBERNATE : TRIGGER_IDLE,
                      .epoch = runner->epoch,
                      .hibernation = runner->hibernation };
    return lifecycle_apply(runner, &cause, error) &&
           (!order->wakes || lifecycle_apply(runner, &(Trigger){ .kind = TRIGGER_WAKE }, error));
}

static gboolean check_quiesced(Evacuation *evacuation, const Stored__Runner *runner, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const char *blocker = evacuation_quiesce(evacuation->node_drain->context, runner, FALSE, arena, error);
    evacuation->was_busy = blocker && *blocker;
    return blocker && (!*blocker || fail(error, ERR_ABORTED, "%s", blocker));
}

/* A runner that would sleep anyway is left asleep, as is one for which no node can make room. */
static gboolean ask_to_leave(Evacuation *evacuation, RunnerView **view, GError **error)
{
    const NodeDrain *node_drain = evacuation->node_drain;
    const Stored__Runner *runner = (*view)->runner;
    g_autoptr(Arena) arena = arena_new();
    if (!check_quiesced(evacuation, runner, error) && !(evacuation->was_busy && node_drain->is_forcing))
        return FALSE;
    g_clear_error(error);
    evacuation->was_forced = evacuation->was_busy;
    SwapCall order = { .seen = runner,
                       .destination = evacuation->destination,
                       .by_force = evacuation->was_forced };
    if (order.by_force || runner->spec->idle->hibernate_ms == NEVER_MS) {
        order.destination =
            order.destination ? order.destination : place_make_room(node_drain->context, runner, arena);
        order.wakes = order.destination != NULL;
    }
    return view_replace(view, runner_change(evacuation->handle, order_out, &order, error));
}

static gboolean is_there(const Evacuation *evacuation, const Stored__Runner *runner)
{
    return g_str_equal(runner->id, evacuation->id) && g_str_equal(runner->node, evacuation->node_drain->node);
}

static gboolean check_node(const Evacuation *evacuation, GError **error)
{
    Api__NodeState state =
        fleet_node(evacuation->node_drain->context->fleet, evacuation->node_drain->node).state;
    return state == NODE_READY ||
           fail(error, ERR_UNAVAILABLE, "the node is %s; if it is gone for good, use `torpor node remove`",
                enum_word(&api__node_state__descriptor, state));
}

static void count_departure(const Evacuation *evacuation, const RunnerView *before, const RunnerView *after)
{
    NodeDrain *node_drain = evacuation->node_drain;
    if (after->runner->stored_hibernation == before->runner->stored_hibernation)
        return;
    if (lifecycle_is_active(after->runner, mailbox_pending(after->mailbox) > 0))
        node_drain->moved++;
    else
        node_drain->hibernated++;
    node_drain->forced += evacuation->was_forced;
}

/* A busy runner is watched without a slot, or its pauses would pass while it waits for one. It takes a slot
 * only to leave, or to be copied again. While it is busy, this fails. */
static gboolean is_ready_to_leave(Evacuation *evacuation, GError **error)
{
    g_autoptr(RunnerView) view = runner_peek(evacuation->handle, error);
    if (!view || !is_there(evacuation, view->runner) || view->runner->state != STATE_RUNNING)
        return view != NULL;
    if (check_quiesced(evacuation, view->runner, error)) {
        evacuation->copy_at = deadline_in(COPY_AGAIN_MS);
        return TRUE;
    }
    if (evacuation->was_busy && deadline_passed(evacuation->copy_at)) {
        g_autoptr(Permit) slot = semaphore_take(&evacuation->node_drain->slots);
        g_autoptr(GError) failure = NULL;
        evacuation->was_busy = slot && precopy(evacuation, view->runner, &failure);
    }
    return FALSE;
}

static gboolean delete_if_forced(Evacuation *evacuation, GError **error)
{
    if (!evacuation->node_drain->is_forcing)
        return fail(error, ERR_ABORTED, EVACUATION_OF_EPHEMERAL);
    if (!runner_delete(evacuation->handle, evacuation->id, error))
        return FALSE;
    evacuation->node_drain->forced++;
    return TRUE;
}

/* Succeeds once the runner has left. ERR_ABORTED stands for an obstacle that waiting or force overcomes. */
static gboolean attempt(Evacuation *evacuation, GError **error)
{
    if (evacuation->was_busy && !evacuation->node_drain->is_forcing && !is_ready_to_leave(evacuation, error))
        return FALSE;
    g_autoptr(Permit) slot = semaphore_take(&evacuation->node_drain->slots);
    g_autoptr(RunnerView) first = coro_check(error) ? runner_read(evacuation->handle, error) : NULL;
    if (!first || !is_there(evacuation, first->runner))
        return first != NULL;
    g_autoptr(RunnerView) view = g_rc_box_acquire(first);
    if (!check_node(evacuation, error))
        return FALSE;
    if (first->runner->spec->ephemeral)
        return delete_if_forced(evacuation, error);
    if (first->runner->state == STATE_RUNNING &&
        ((deadline_passed(evacuation->copy_at) && !precopy(evacuation, first->runner, error)) ||
         !ask_to_leave(evacuation, &view, error)))
        return FALSE;
    while (is_there(evacuation, view->runner) && view->runner->state == STATE_HIBERNATING) {
        note(evacuation, "it is hibernating");
        if (!check_node(evacuation, error) || !await_progress(evacuation->handle, &view, error))
            return FALSE;
    }
    const Stored__Runner *runner = view->runner;
    if (!is_there(evacuation, runner)) {
        count_departure(evacuation, first, view);
        node_stop_runner(evacuation->node_drain->context, first->runner, first->runner->node, FALSE);
        return TRUE;
    }
    if (runner->state != STATE_RUNNING || !*runner->problem)
        return fail(error, ERR_ABORTED, "it is %s", enum_word(&api__runner_state__descriptor, runner->state));
    evacuation->copy_at = 0;
    return fail(error, ERR_PRECONDITION, "its hibernation has failed: %s", runner->problem);
}

static void evacuate(void *arg)
{
    Evacuation *evacuation = arg;
    do {
        g_autoptr(GError) error = NULL;
        if (attempt(evacuation, &error) || error_is(error, ERR_NOT_FOUND)) {
            evacuation->is_over = TRUE;
            cond_broadcast(&evacuation->node_drain->changed);
            return;
        }
        note(evacuation, error->message);
        evacuation->is_stuck = evacuation->node_drain->is_forcing && !error_is(error, ERR_ABORTED);
    } while (coro_sleep(RETRY_MS));
}

Evacuation *evacuation_start(NodeDrain *node_drain, const char *tenant, const char *name, const char *id)
{
    Evacuation *evacuation = g_new0(Evacuation, 1);
    *evacuation = (Evacuation){ .node_drain = node_drain,
                                .handle = runner_open(node_drain->context, tenant, name, SCOPE_ALL_RUNNERS),
                                .id = g_strdup(id),
                                .coro = coro_start(evacuate, evacuation),
                                .blocker = g_strdup("it is waiting for its turn") };
    return evacuation;
}

void evacuation_stop(Evacuation *evacuation)
{
    coro_stop(evacuation->coro);
    runner_close(evacuation->handle);
    g_free(evacuation->id);
    g_free(evacuation->blocker);
    g_free(evacuation->destination);
    g_free(evacuation);
}
