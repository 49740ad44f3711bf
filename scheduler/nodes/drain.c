#include "scheduler/nodes/drain.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "scheduler/nodes/evacuation.h"
#include "scheduler/state/cluster/fleet.h"
#include "scheduler/state/cluster/node_records.h"
#include "torpor/cluster/v1/cluster.pb-c.h"

#define LOOK_MS 200
#define FLUSH_TIMEOUT_MS 15000
#define LIMIT_BLOCKERS 20
#define LIMIT_BLOCKER_BYTES 400

typedef struct {
    NodeDrain node_drain;
    GHashTable *driven;
    Api__Drain terms; /* The drain's settings, without its blockers. */
    int64_t report_at;
} Driver;

static gboolean has_terms(const Stored__Node *node, const Api__Drain *terms)
{
    const Api__Drain *drain = node ? node->drain : NULL;
    return drain && drain->state == DRAIN(DRAINING) && drain->start_time_us == terms->start_time_us &&
           drain->deadline_time_us == terms->deadline_time_us && drain->force == terms->force &&
           drain->parallel == terms->parallel;
}

static void start_evacuations(NodeDrain *node_drain)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GArray) runners = fleet_list_active(node_drain->context->fleet, node_drain->node, arena);
    for (guint i = 0; i < runners->len; i++) {
        const ActiveRunner *runner = &g_array_index(runners, ActiveRunner, i);
        if (!g_hash_table_contains(node_drain->evacuations, runner->id)) {
            Evacuation *evacuation = evacuation_start(node_drain, runner->tenant, runner->name, runner->id);
            g_hash_table_insert(node_drain->evacuations, evacuation->id, evacuation);
        }
    }
}

static void add_blocker(Api__Drain *drain, const char *runner, const char *reason, Arena *arena)
{
    Api__DrainBlocker *blocker = message_new(arena, &api__drain_blocker__descriptor);
    blocker->runner = arena_strdup(arena, runner);
    blocker->reason = arena_take(arena, text_cut(reason, LIMIT_BLOCKER_BYTES));
    message_append(arena, drain, blockers, blocker);
}

static int compare_evacuations(const void *a, const void *b)
{
    return strcmp(((const Evacuation *)a)->handle->name, ((const Evacuation *)b)->handle->name);
}

/* Returns whether force has failed on all that remain. */
static gboolean count_remaining(const NodeDrain *node_drain, Api__Drain *drain, Arena *arena)
{
    g_autoptr(GList) evacuations =
        g_list_sort(g_hash_table_get_values(node_drain->evacuations), compare_evacuations);
    gboolean is_stuck = TRUE;
    drain->moved = node_drain->moved;
    drain->hibernated = node_drain->hibernated;
    drain->forced = node_drain->forced;
    drain->remaining = 0;
    for (const GList *item = evacuations; item; item = item->next) {
        const Evacuation *evacuation = item->data;
        if (evacuation->is_over)
            continue;
        is_stuck &= evacuation->is_stuck;
        if (drain->remaining++ < LIMIT_BLOCKERS)
            add_blocker(drain, evacuation->handle->name, evacuation->blocker, arena);
    }
    return is_stuck;
}

/* A node is drained once etcd has no runner on it and its audit events are stored. The cache may lag, so this
 * asks etcd. */
static gboolean check_drained(const NodeDrain *node_drain, gboolean *is_drained, Arena *arena, GError **error)
{
    Fleet *fleet = node_drain->context->fleet;
    gboolean is_empty = FALSE;
    if (!node_check_empty(node_drain->context, node_drain->node, &is_empty, error))
        return FALSE;
    if (is_empty && fleet_node(fleet, node_drain->node).state == NODE_READY &&
        !fleet_call(fleet, node_drain->node, "FlushAudit", &(Cluster__Empty)CLUSTER__EMPTY__INIT,
                    FLUSH_TIMEOUT_MS, arena, error))
        return FALSE;
    *is_drained = is_empty;
    return TRUE;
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

/* Takes one step. Returns FALSE once the drain has ended, or its settings have been replaced. */
static gboolean advance(Driver *driver)
{
    NodeDrain *node_drain = &driver->node_drain;
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) trouble = NULL, error = NULL;
    Api__Drain drain = driver->terms;
    gboolean is_late = g_get_real_time() >= drain.deadline_time_us;
    node_drain->is_forcing = is_late && drain.force;
    start_evacuations(node_drain);
    gboolean is_stuck = count_remaining(node_drain, &drain, arena);
    gboolean is_drained = FALSE;
    if (!drain.remaining && check_drained(node_drain, &is_drained, arena, &trouble) && is_drained)
        drain.state = DRAIN(DRAINED);
    else if (is_late && (drain.remaining ? !drain.force || is_stuck : trouble != NULL))
        drain.state = DRAIN(FAILED);
    if (trouble)
        add_blocker(&drain, "", trouble->message, arena);
    if (drain.state == DRAIN(DRAINING) && !deadline_passed(driver->report_at))
        return TRUE;

    drain.end_time_us = drain.state == DRAIN(DRAINING) ? 0 : g_get_real_time();
    driver->report_at = deadline_in(LOOK_MS);
    if (!node_record_change(node_drain->context, node_drain->node, report, &drain, &error))
        return !error_is(error, ERR_ABORTED);
    if (drain.state == DRAIN(DRAINED))
        log_node(info, node_drain->node, "it is drained");
    if (drain.state == DRAIN(FAILED))
        log_node(warning, node_drain->node, "its drain has failed, with %u runners left", drain.remaining);
    return drain.state == DRAIN(DRAINING);
}

static void drive(void *arg)
{
    g_autofree Driver *driver = arg;
    NodeDrain *node_drain = &driver->node_drain;
    while (node_drain->context->is_sweeper && advance(driver))
        cond_wait(&node_drain->changed, deadline_in(LOOK_MS));
    g_autoptr(GList) evacuations = g_hash_table_get_values(node_drain->evacuations);
    g_hash_table_remove_all(node_drain->evacuations);
    for (const GList *item = evacuations; item; item = item->next)
        coro_cancel(((Evacuation *)item->data)->coro);
    for (const GList *item = evacuations; item; item = item->next)
        evacuation_stop(item->data);
    g_hash_table_unref(node_drain->evacuations);
    g_hash_table_remove(driver->driven, node_drain->node);
}

void drains_drive(SchedulerContext *context, GHashTable *driven)
{
    g_autoptr(GArray) node_infos = fleet_nodes(context->fleet);
    for (guint i = 0; i < node_infos->len; i++) {
        const Stored__Node *node = g_array_index(node_infos, NodeInfo, i).record;
        const Api__Drain *drain = node->drain;
        if (!drain || drain->state != DRAIN(DRAINING) || g_hash_table_contains(driven, node->name))
            continue;
        Driver driver = { .node_drain = { .context = context,
                                          .node = g_strdup(node->name),
                                          .slots = { .limit = drain->parallel },
                                          .is_forcing = FALSE,
                                          .evacuations = g_hash_table_new(g_str_hash, g_str_equal),
                                          .moved = drain->moved,
                                          .hibernated = drain->hibernated,
                                          .forced = drain->forced },
                          .driven = driven,
                          .terms = API__DRAIN__INIT };
        driver.terms.state = drain->state;
        driver.terms.start_time_us = drain->start_time_us;
        driver.terms.deadline_time_us = drain->deadline_time_us;
        driver.terms.force = drain->force;
        driver.terms.parallel = drain->parallel;
        g_hash_table_add(driven, (char *)driver.node_drain.node);
        coro_spawn(drive, g_memdup2(&driver, sizeof driver));
    }
}
