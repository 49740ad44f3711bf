#include "scheduler/nodes/drain.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "scheduler/nodes/evacuation.h"
#include "scheduler/state/fleet.h"
#include "scheduler/state/roster.h"
#include "torpor/cluster/v1/cluster.pb-c.h"

#define LOOK_MS 200
#define FLUSH_TIMEOUT_MS 15000
#define LIMIT_BLOCKERS 20
#define LIMIT_REASON_BYTES 400

typedef struct {
    Exodus exodus;
    GHashTable *driven;
    Api__Drain terms; /* Without its blockers. */
    int64_t report_at;
} Driver;

static gboolean has_terms(const Stored__Node *node, const Api__Drain *terms)
{
    const Api__Drain *drain = node ? node->drain : NULL;
    return drain && drain->state == DRAIN(DRAINING) && drain->start_time_us == terms->start_time_us &&
           drain->deadline_time_us == terms->deadline_time_us && drain->force == terms->force &&
           drain->parallel == terms->parallel;
}

static void start_evacuations(Exodus *exodus)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GArray) runners = fleet_list_active(exodus->region->fleet, exodus->node, arena);
    for (guint i = 0; i < runners->len; i++) {
        const Active *runner = &g_array_index(runners, Active, i);
        if (!g_hash_table_contains(exodus->evacuations, runner->id)) {
            Evacuation *evacuation = evacuation_start(exodus, runner->tenant, runner->name, runner->id);
            g_hash_table_insert(exodus->evacuations, evacuation->id, evacuation);
        }
    }
}

static void add_blocker(Api__Drain *drain, const char *runner, const char *reason, Arena *arena)
{
    Api__DrainBlocker *blocker = message_new(arena, &api__drain_blocker__descriptor);
    blocker->runner = arena_strdup(arena, runner);
    blocker->reason = arena_take(arena, text_cut(reason, LIMIT_REASON_BYTES));
    message_append(arena, drain, blockers, blocker);
}

static int compare_evacuations(const void *a, const void *b)
{
    return strcmp(((const Evacuation *)a)->entry->name, ((const Evacuation *)b)->entry->name);
}

/* Returns whether force has failed on all that remain. */
static gboolean take_stock(const Exodus *exodus, Api__Drain *drain, Arena *arena)
{
    g_autoptr(GList) evacuations =
        g_list_sort(g_hash_table_get_values(exodus->evacuations), compare_evacuations);
    gboolean is_stuck = TRUE;
    drain->moved = exodus->moved;
    drain->hibernated = exodus->hibernated;
    drain->forced = exodus->forced;
    drain->remaining = 0;
    for (const GList *item = evacuations; item; item = item->next) {
        const Evacuation *evacuation = item->data;
        if (evacuation->is_over)
            continue;
        is_stuck &= evacuation->is_stuck;
        if (drain->remaining++ < LIMIT_BLOCKERS)
            add_blocker(drain, evacuation->entry->name, evacuation->blocker, arena);
    }
    return is_stuck;
}

/* The picture may lag, so etcd is asked. FALSE with no error if that still has a runner there. */
static gboolean may_switch_off(const Exodus *exodus, Arena *arena, GError **error)
{
    Fleet *fleet = exodus->region->fleet;
    return roster_is_empty(exodus->region, exodus->node, error) &&
           (fleet_member(fleet, exodus->node).state != NODE_READY ||
            fleet_call(fleet, exodus->node, "FlushAudit", &(Cluster__Empty)CLUSTER__EMPTY__INIT,
                       FLUSH_TIMEOUT_MS, arena, error));
}

static gboolean report(NodeChange *change, void *arg, GError **error)
{
    Api__Drain *drain = arg;
    if (!has_terms(change->before, drain))
        return fail(error, ERR_ABORTED, "the drain has ended, or has other terms");
    change->node.drain = drain;
    if (drain->state == DRAIN(DRAINED))
        change->node.drained_time_us = drain->end_time_us;
    return TRUE;
}

/* FALSE once there is no more to do on these terms. */
static gboolean advance(Driver *driver)
{
    Exodus *exodus = &driver->exodus;
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) trouble = NULL, error = NULL;
    Api__Drain drain = driver->terms;
    gboolean is_late = g_get_real_time() >= drain.deadline_time_us;
    exodus->is_forcing = is_late && drain.force;
    start_evacuations(exodus);
    gboolean is_stuck = take_stock(exodus, &drain, arena);
    if (!drain.remaining && may_switch_off(exodus, arena, &trouble))
        drain.state = DRAIN(DRAINED);
    else if (is_late && (drain.remaining ? !drain.force || is_stuck : trouble != NULL))
        drain.state = DRAIN(FAILED);
    if (trouble)
        add_blocker(&drain, "", trouble->message, arena);
    if (drain.state == DRAIN(DRAINING) && !deadline_passed(driver->report_at))
        return TRUE;

    drain.end_time_us = drain.state == DRAIN(DRAINING) ? 0 : g_get_real_time();
    driver->report_at = deadline_in(LOOK_MS);
    if (!roster_change(exodus->region, exodus->node, report, &drain, &error))
        return !error_is(error, ERR_ABORTED);
    if (drain.state == DRAIN(DRAINED))
        log_node(info, exodus->node, "it is drained");
    if (drain.state == DRAIN(FAILED))
        log_node(warning, exodus->node, "its drain has failed, with %u runners left", drain.remaining);
    return drain.state == DRAIN(DRAINING);
}

static void drive(void *arg)
{
    g_autofree Driver *driver = arg;
    Exodus *exodus = &driver->exodus;
    while (exodus->region->is_sweeper && advance(driver))
        cond_wait(&exodus->changed, deadline_in(LOOK_MS));
    g_autoptr(GList) evacuations = g_hash_table_get_values(exodus->evacuations);
    g_hash_table_remove_all(exodus->evacuations);
    for (const GList *item = evacuations; item; item = item->next)
        coro_cancel(((Evacuation *)item->data)->coro);
    for (const GList *item = evacuations; item; item = item->next)
        evacuation_stop(item->data);
    g_hash_table_unref(exodus->evacuations);
    g_hash_table_remove(driver->driven, exodus->node);
}

void drains_drive(Region *region, GHashTable *driven)
{
    g_autoptr(GArray) members = fleet_members(region->fleet);
    for (guint i = 0; i < members->len; i++) {
        const Stored__Node *node = g_array_index(members, Member, i).record;
        const Api__Drain *drain = node->drain;
        if (!drain || drain->state != DRAIN(DRAINING) || g_hash_table_contains(driven, node->name))
            continue;
        Driver driver = { { region,
                            g_strdup(node->name),
                            { drain->parallel },
                            FALSE,
                            g_hash_table_new(g_str_hash, g_str_equal),
                            drain->moved,
                            drain->hibernated,
                            drain->forced },
                          driven,
                          API__DRAIN__INIT };
        driver.terms.state = drain->state;
        driver.terms.start_time_us = drain->start_time_us;
        driver.terms.deadline_time_us = drain->deadline_time_us;
        driver.terms.force = drain->force;
        driver.terms.parallel = drain->parallel;
        g_hash_table_add(driven, (char *)driver.exodus.node);
        coro_spawn(drive, g_memdup2(&driver, sizeof driver));
    }
}
