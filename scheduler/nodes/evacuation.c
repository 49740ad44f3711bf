#include "scheduler/nodes/evacuation.h"

#include "common/base/text.h"
#include "scheduler/control/await.h"
#include "scheduler/control/place.h"
#include "scheduler/control/reconcile.h"
#include "scheduler/control/runners.h"
#include "scheduler/nodes/ahead.h"
#include "scheduler/state/fleet.h"

#define SETTLE_TIMEOUT_MS 10000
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

const char *evacuation_settle(const Region *region, const Stored__Runner *runner, gboolean only_look,
                              Arena *arena, GError **error)
{
    if (runner->spec->ephemeral)
        return EVACUATION_OF_EPHEMERAL;
    Cluster__SettleRunnerRequest request = CLUSTER__SETTLE_RUNNER_REQUEST__INIT;
    request.instance = instance_of(runner, arena);
    request.only_look = only_look;
    const Cluster__Settlement *settlement =
        fleet_call(region->fleet, runner->node, "SettleRunner", &request, SETTLE_TIMEOUT_MS, arena, error);
    return settlement ? settlement->blocker : NULL;
}

/* ---- Copying ahead */

/* The others that have a destination count there, until the picture has them on some other node. */
static GHashTable *sum_promises(const Exodus *exodus, Arena *arena)
{
    GHashTable *promised = g_hash_table_new(g_str_hash, g_str_equal);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, exodus->evacuations);
    for (void *value; g_hash_table_iter_next(&iterator, NULL, &value);) {
        const Evacuation *other = value;
        const Active *active =
            fleet_find_active(exodus->region->fleet, other->entry->tenant, other->entry->name);
        if (!other->destination || (active && *active->node && !g_str_equal(active->node, exodus->node)))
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
    g_autoptr(GHashTable) promised = sum_promises(evacuation->exodus, arena);
    Stored__Runner trial = *runner;
    trial.last_node = runner->node;
    trial.next_node = earlier ? earlier : runner->next_node;
    evacuation->load = load_of(runner->spec->resources);
    evacuation->destination =
        g_strdup(place_choose(evacuation->exodus->region, &trial, (Hints){ NULL, promised }, arena, NULL));
}

static void prepare_destination(Evacuation *evacuation, const Stored__Runner *runner, Arena *arena)
{
    if (!evacuation->was_busy)
        note(evacuation, arena_printf(arena, "its disk is being copied to %s", evacuation->destination));
    ahead_fetch(evacuation->exodus->region, runner, evacuation->destination);
}

/* A hibernation that fails costs a restart of the process, so the store is tried first while the runner goes
 * on. */
static gboolean store_changes(Evacuation *evacuation, const Stored__Runner *runner, GError **error)
{
    if (!evacuation->was_busy)
        note(evacuation, "its disk is being stored");
    return ahead_store(evacuation->exodus->region, runner, error) ||
           fail_in(error, "its disk cannot be stored: ");
}

static gboolean copy_ahead(Evacuation *evacuation, const Stored__Runner *runner, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    if (!runner->frozen || runner->spec->idle->hibernate_ms == NEVER_MS)
        choose_destination(evacuation, runner, arena);
    for (int round = 0; round < COPY_ROUNDS; round++) {
        int64_t short_until = deadline_in(AHEAD_SHORT_ROUND_MS);
        if (!store_changes(evacuation, runner, error))
            return FALSE;
        g_autoptr(View) stored = evacuation->destination ? entry_read(evacuation->entry, error) : NULL;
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
} Order;

static gboolean order_out(Change *change, void *arg, GError **error)
{
    const Order *order = arg;
    Stored__Runner *runner = &change->runner;
    if (!g_str_equal(runner->id, order->seen->id) || runner->epoch != order->seen->epoch ||
        runner->state != STATE_RUNNING || (runner->swap && !order->by_force))
        return fail(error, ERR_ABORTED, "%s", runner->swap ? "its code is being swapped" : "it has moved on");
    runner->next_node = order->destination ? order->destination : "";
    Cause cause = { order->by_force ? CAUSE_HIBERNATE : CAUSE_IDLE, runner->epoch, runner->hibernation };
    return lifecycle_apply(runner, &cause, error) &&
           (!order->wakes || lifecycle_apply(runner, &(Cause){ CAUSE_WAKE }, error));
}

static gboolean check_settled(Evacuation *evacuation, const Stored__Runner *runner, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const char *blocker = evacuation_settle(evacuation->exodus->region, runner, FALSE, arena, error);
    evacuation->was_busy = blocker && *blocker;
    return blocker && (!*blocker || fail(error, ERR_ABORTED, "%s", blocker));
}

/* One that would sleep anyway is left asleep, as is one for which no room can be made. */
static gboolean ask_to_leave(Evacuation *evacuation, View **view, GError **error)
{
    const Exodus *exodus = evacuation->exodus;
    const Stored__Runner *runner = (*view)->runner;
    g_autoptr(Arena) arena = arena_new();
    if (!check_settled(evacuation, runner, error) && !(evacuation->was_busy && exodus->is_forcing))
        return FALSE;
    g_clear_error(error);
    evacuation->was_forced = evacuation->was_busy;
    Order order = { runner, evacuation->destination, evacuation->was_forced };
    if (order.by_force || runner->spec->idle->hibernate_ms == NEVER_MS) {
        order.destination =
            order.destination ? order.destination : place_make_room(exodus->region, runner, arena);
        order.wakes = order.destination != NULL;
    }
    return view_replace(view, entry_change(evacuation->entry, order_out, &order, error));
}

static gboolean is_there(const Evacuation *evacuation, const Stored__Runner *runner)
{
    return g_str_equal(runner->id, evacuation->id) && g_str_equal(runner->node, evacuation->exodus->node);
}

static gboolean check_node(const Evacuation *evacuation, GError **error)
{
    Api__NodeState state = fleet_member(evacuation->exodus->region->fleet, evacuation->exodus->node).state;
    return state == NODE_READY ||
           fail(error, ERR_UNAVAILABLE, "the node is %s; if it is gone for good, use `torpor node remove`",
                enum_word(&api__node_state__descriptor, state));
}

static void count_departure(const Evacuation *evacuation, const View *before, const View *after)
{
    Exodus *exodus = evacuation->exodus;
    if (after->runner->stored_hibernation == before->runner->stored_hibernation)
        return;
    if (lifecycle_is_active(after->runner, mailbox_pending(after->mailbox) > 0))
        exodus->moved++;
    else
        exodus->hibernated++;
    exodus->forced += evacuation->was_forced;
}

/* A busy runner is watched without a slot, or its pauses would pass while it waits for one. It takes one only
 * to leave, or to be copied again. */
static gboolean is_ready_to_leave(Evacuation *evacuation, GError **error)
{
    g_autoptr(View) view = entry_peek(evacuation->entry, error);
    if (!view || !is_there(evacuation, view->runner) || view->runner->state != STATE_RUNNING)
        return view != NULL;
    if (check_settled(evacuation, view->runner, error)) {
        evacuation->copy_at = deadline_in(COPY_AGAIN_MS);
        return TRUE;
    }
    if (evacuation->was_busy && deadline_passed(evacuation->copy_at)) {
        g_autoptr(Permit) slot = semaphore_take(&evacuation->exodus->slots);
        g_autoptr(GError) failure = NULL;
        evacuation->was_busy = slot && copy_ahead(evacuation, view->runner, &failure);
    }
    return FALSE;
}

static gboolean outlast(Evacuation *evacuation, GError **error)
{
    if (!evacuation->exodus->is_forcing)
        return fail(error, ERR_ABORTED, EVACUATION_OF_EPHEMERAL);
    if (!runner_delete(evacuation->entry, evacuation->id, error))
        return FALSE;
    evacuation->exodus->forced++;
    return TRUE;
}

/* TRUE once it has left. ERR_ABORTED is for what force or patience overcomes. */
static gboolean attempt(Evacuation *evacuation, GError **error)
{
    if (evacuation->was_busy && !evacuation->exodus->is_forcing && !is_ready_to_leave(evacuation, error))
        return FALSE;
    g_autoptr(Permit) slot = semaphore_take(&evacuation->exodus->slots);
    g_autoptr(View) first = coro_check(error) ? entry_read(evacuation->entry, error) : NULL;
    if (!first || !is_there(evacuation, first->runner))
        return first != NULL;
    g_autoptr(View) view = g_rc_box_acquire(first);
    if (!check_node(evacuation, error))
        return FALSE;
    if (first->runner->spec->ephemeral)
        return outlast(evacuation, error);
    if (first->runner->state == STATE_RUNNING &&
        ((deadline_passed(evacuation->copy_at) && !copy_ahead(evacuation, first->runner, error)) ||
         !ask_to_leave(evacuation, &view, error)))
        return FALSE;
    while (is_there(evacuation, view->runner) && view->runner->state == STATE_HIBERNATING) {
        note(evacuation, "it is hibernating");
        if (!check_node(evacuation, error) || !await_progress(evacuation->entry, &view, error))
            return FALSE;
    }
    const Stored__Runner *runner = view->runner;
    if (!is_there(evacuation, runner)) {
        count_departure(evacuation, first, view);
        reconcile_stop(evacuation->exodus->region, first->runner, first->runner->node, FALSE);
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
            cond_broadcast(&evacuation->exodus->changed);
            return;
        }
        note(evacuation, error->message);
        evacuation->is_stuck = evacuation->exodus->is_forcing && !error_is(error, ERR_ABORTED);
    } while (coro_sleep(RETRY_MS));
}

Evacuation *evacuation_start(Exodus *exodus, const char *tenant, const char *name, const char *id)
{
    Evacuation *evacuation = g_new0(Evacuation, 1);
    *evacuation = (Evacuation){ exodus, entry_open(exodus->region, tenant, name), g_strdup(id),
                                coro_start(evacuate, evacuation), g_strdup("it is waiting for its turn") };
    return evacuation;
}

void evacuation_stop(Evacuation *evacuation)
{
    coro_stop(evacuation->coro);
    entry_release(evacuation->entry);
    g_free(evacuation->id);
    g_free(evacuation->blocker);
    g_free(evacuation->destination);
    g_free(evacuation);
}
