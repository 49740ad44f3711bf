#include "scheduler/control/place.h"

#include "scheduler/core/placement.h"
#include "scheduler/state/fleet.h"
#include "torpor/cluster/v1/cluster.pb-c.h"

/* For how long after its drain a node counts as having had its turn. */
#define FRESH_US (6 * G_TIME_SPAN_HOUR)
#define NODES_ASKED 4
#define ASK_TIMEOUT_MS 1000
#define WITNESS_TIMEOUT_MS 300

static Candidate candidate_of(const Member *member)
{
    return (Candidate){ member->record, member->state == NODE_READY, member->placed };
}

char *place_choose(const Region *region, const Stored__Runner *runner, Hints hints, Arena *arena,
                   GError **error)
{
    g_autoptr(GArray) members = fleet_members(region->fleet);
    g_autofree Candidate *nodes = g_new(Candidate, members->len + 1);
    size_t count = 0;
    int64_t now_us = g_get_real_time();
    for (guint i = 0; i < members->len; i++) {
        Candidate node = candidate_of(&g_array_index(members, Member, i));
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

gboolean place_runner(Change *change, Hints hints, GError **error)
{
    Stored__Runner *runner = &change->runner;
    const char *node = place_choose(change->region, runner, hints, change->arena, error);
    if (!node)
        return FALSE;
    txn_require(change->txn, arena_printf(change->arena, KEYS_NODES "%s", node),
                fleet_member(change->region->fleet, node).revision);
    return lifecycle_apply(runner, &(Cause){ CAUSE_PLACED, runner->epoch, runner->hibernation, node }, error);
}

static gboolean suits(const Member *member, const Api__Template *spec)
{
    Candidate node = candidate_of(member);
    return placement_suits(spec, &node);
}

typedef struct {
    char *name;
    double order;
} Prospect;

static int compare_prospects(const void *a, const void *b)
{
    double difference = ((const Prospect *)a)->order - ((const Prospect *)b)->order;
    return (difference > 0) - (difference < 0);
}

/* Only a node knows of idle runners that are not frozen, so all get their turn, by lot. */
char *place_make_room(const Region *region, const Stored__Runner *runner, Arena *arena)
{
    g_autoptr(GArray) members = fleet_members(region->fleet);
    g_autoptr(GArray) prospects = g_array_new(FALSE, FALSE, sizeof(Prospect));
    for (guint i = 0; i < members->len; i++) {
        const Member *member = &g_array_index(members, Member, i);
        const char *name = member->record->name;
        if (!suits(member, runner->spec) || (*runner->wanted_node && !g_str_equal(runner->wanted_node, name)))
            continue;
        Prospect prospect = { arena_strdup(arena, name), g_random_double() };
        prospect.order -= g_str_equal(name, runner->next_node)   ? 4
                          : g_str_equal(name, runner->last_node) ? 2
                          : member->frozen                       ? 0.5
                                                                 : 0;
        g_array_append_val(prospects, prospect);
    }
    g_array_sort(prospects, compare_prospects);
    for (guint i = 0; i < MIN(prospects->len, NODES_ASKED); i++) {
        g_autoptr(GError) refusal = NULL;
        if (fleet_call(region->fleet, g_array_index(prospects, Prospect, i).name, "MakeRoom",
                       runner->spec->resources, ASK_TIMEOUT_MS, arena, &refusal))
            return g_array_index(prospects, Prospect, i).name;
    }
    return NULL;
}

gboolean place_has_witness(const Region *region, const Api__Template *spec)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GArray) members = fleet_members(region->fleet);
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    while (members->len && names->len < NODES_ASKED) {
        guint index = g_random_int_range(0, (int)members->len);
        const Member *member = &g_array_index(members, Member, index);
        if (spec ? suits(member, spec) : member->state == NODE_READY)
            g_ptr_array_add(names, arena_strdup(arena, member->record->name));
        g_array_remove_index_fast(members, index);
    }
    for (guint i = 0; i < names->len; i++) {
        g_autoptr(GError) silence = NULL;
        const Cluster__Standing *standing =
            fleet_call(region->fleet, names->pdata[i], "GetStanding", &(Cluster__Empty)CLUSTER__EMPTY__INIT,
                       WITNESS_TIMEOUT_MS, arena, &silence);
        if (standing && standing->steady_ms >= region->config->node_lease_ms)
            return TRUE;
    }
    return FALSE;
}
