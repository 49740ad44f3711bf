#include "scheduler/control/reconciler/place.h"

#include "scheduler/core/placement.h"
#include "scheduler/state/cluster/fleet.h"
#include "torpor/cluster/v1/cluster.pb-c.h"

/* For this long after its drain, a node counts as unlikely to be drained again. */
#define FRESH_US (6 * G_TIME_SPAN_HOUR)
#define NODES_ASKED 4
#define ASK_TIMEOUT_MS 1000
#define UPTIME_TIMEOUT_MS 300

static Candidate candidate_of(const NodeInfo *node_info)
{
    return (Candidate){ .record = node_info->record,
                        .ready = node_info->state == NODE_READY,
                        .placed = node_info->placed };
}

char *place_choose(const SchedulerContext *context, const Stored__Runner *runner, PlacementHints hints,
                   Arena *arena, GError **error)
{
    g_autoptr(GArray) node_infos = fleet_nodes(context->fleet);
    g_autofree Candidate *nodes = g_new(Candidate, node_infos->len + 1);
    size_t count = 0;
    int64_t now_us = g_get_real_time();
    for (guint i = 0; i < node_infos->len; i++) {
        Candidate node = candidate_of(&g_array_index(node_infos, NodeInfo, i));
        const Load *promised = hints.promised ? g_hash_table_lookup(hints.promised, node.record->name) : NULL;
        node.placed = promised ? load_plus(node.placed, *promised) : node.placed;
        node.is_fresh = node.record->drained_time_us > now_us - FRESH_US;
        for (guint k = 0; hints.failures && k < hints.failures->len; k++)
            node.failures += g_str_equal(hints.failures->pdata[k], node.record->name);
        if (!node.record->removed)
            nodes[count++] = node;
    }
    const Candidate *chosen = placement_choose(runner, nodes, count, error);
    return chosen ? arena_strdup(arena, chosen->record->name) : NULL;
}

char *place_suggest(const SchedulerContext *context, const Stored__Runner *runner, PlacementHints hints,
                    Arena *arena)
{
    g_autoptr(GError) ignored = NULL;
    return place_choose(context, runner, hints, arena, &ignored);
}

gboolean place_runner(RunnerChange *change, PlacementHints hints, GError **error)
{
    Stored__Runner *runner = &change->runner;
    const char *node = place_choose(change->context, runner, hints, change->arena, error);
    if (!node)
        return FALSE;
    txn_require(change->txn, arena_printf(change->arena, KEYS_NODES "%s", node),
                fleet_node(change->context->fleet, node).revision);
    return lifecycle_apply(runner,
                           &(Trigger){ .kind = TRIGGER_PLACED,
                                       .epoch = runner->epoch,
                                       .hibernation = runner->hibernation,
                                       .node = node },
                           error);
}

static gboolean suits(const NodeInfo *node_info, const Api__Template *spec)
{
    Candidate node = candidate_of(node_info);
    return placement_suits(spec, &node);
}

typedef struct {
    char *name;
    double order;
} RankedNode;

static int compare_ranks(const void *a, const void *b)
{
    double difference = ((const RankedNode *)a)->order - ((const RankedNode *)b)->order;
    return (difference > 0) - (difference < 0);
}

/* Only a node knows which of its runners are idle but not frozen, so the nodes are asked in a partly random
 * order. */
char *place_make_room(const SchedulerContext *context, const Stored__Runner *runner, Arena *arena)
{
    g_autoptr(GArray) node_infos = fleet_nodes(context->fleet);
    g_autoptr(GArray) ranked_nodes = g_array_new(FALSE, FALSE, sizeof(RankedNode));
    for (guint i = 0; i < node_infos->len; i++) {
        const NodeInfo *node_info = &g_array_index(node_infos, NodeInfo, i);
        const char *name = node_info->record->name;
        if (!suits(node_info, runner->spec) ||
            (*runner->wanted_node && !g_str_equal(runner->wanted_node, name)))
            continue;
        RankedNode ranked = { .name = arena_strdup(arena, name), .order = g_random_double() };
        ranked.order -= g_str_equal(name, runner->next_node)   ? 4
                        : g_str_equal(name, runner->last_node) ? 2
                        : node_info->frozen                    ? 0.5
                                                               : 0;
        g_array_append_val(ranked_nodes, ranked);
    }
    g_array_sort(ranked_nodes, compare_ranks);
    for (guint i = 0; i < MIN(ranked_nodes->len, NODES_ASKED); i++) {
        g_autoptr(GError) refusal = NULL;
        if (fleet_call(context->fleet, g_array_index(ranked_nodes, RankedNode, i).name, "MakeRoom",
                       runner->spec->resources, ASK_TIMEOUT_MS, arena, &refusal))
            return g_array_index(ranked_nodes, RankedNode, i).name;
    }
    return NULL;
}

static gboolean is_possible_peer(const NodeInfo *node_info, const void *spec)
{
    return spec ? suits(node_info, spec) : node_info->state == NODE_READY;
}

gboolean place_has_healthy_peer(const SchedulerContext *context, const Api__Template *spec)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GPtrArray) names = fleet_sample_nodes(context->fleet, NODES_ASKED, is_possible_peer, spec);
    for (guint i = 0; i < names->len; i++) {
        g_autoptr(GError) silence = NULL;
        const Cluster__Uptime *uptime =
            fleet_call(context->fleet, names->pdata[i], "GetStanding", &(Cluster__Empty)CLUSTER__EMPTY__INIT,
                       UPTIME_TIMEOUT_MS, arena, &silence);
        if (uptime && uptime->steady_ms >= context->config->node_lease_ms)
            return TRUE;
    }
    return FALSE;
}
