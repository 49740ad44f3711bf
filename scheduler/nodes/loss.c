#include "scheduler/nodes/loss.h"

#include "common/base/log.h"
#include "scheduler/control/reconciler/place.h"
#include "scheduler/state/cluster/fleet.h"
#include "scheduler/state/cluster/node_records.h"

#define MARKED_AT_ONCE 16

typedef struct {
    char *name;
    int64_t revision;
    gboolean is_overdue;
} Suspect;

typedef struct {
    const SchedulerContext *context;
    GArray *suspects;
    gboolean has_healthy_peer;
} Inquiry;

static gboolean require_silence(NodeChange *change, const Suspect *suspect, GError **error)
{
    txn_require(change->txn, arena_printf(change->arena, KEYS_ALIVE "%s", suspect->name), 0);
    return (change->revision == suspect->revision && !change->after_conflict) ||
           fail(error, ERR_ABORTED, "the node may be back");
}

static gboolean mark_lost(NodeChange *change, void *suspect, GError **error)
{
    change->node.lost = TRUE;
    return require_silence(change, suspect, error);
}

static gboolean judge(void *arg, size_t index, GError **error)
{
    const Inquiry *inquiry = arg;
    Suspect *suspect = &g_array_index(inquiry->suspects, Suspect, index);
    if (!suspect->is_overdue && !inquiry->has_healthy_peer)
        return TRUE;
    g_autoptr(GError) cause = NULL;
    if (node_record_change(inquiry->context, suspect->name, mark_lost, suspect, &cause))
        log_node(warning, suspect->name, "it is lost");
    return !cause || error_is(cause, ERR_ABORTED) || fail_with(error, cause);
}

/* If no healthy node shows that the control plane was reachable, a silent node gets a second lease, counted
 * from when the control plane came back. */
gboolean loss_find(SchedulerContext *context, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GArray) node_infos = fleet_nodes(context->fleet);
    g_autoptr(GArray) suspects = g_array_new(FALSE, FALSE, sizeof(Suspect));
    int64_t lease_us = (int64_t)context->config->node_lease_ms * 1000;
    for (guint i = 0; i < node_infos->len; i++) {
        const NodeInfo *node_info = &g_array_index(node_infos, NodeInfo, i);
        if (node_info->state != NODE_UNREACHABLE)
            continue;
        Suspect suspect = { .name = arena_strdup(arena, node_info->record->name),
                            .revision = node_info->revision,
                            .is_overdue = deadline_passed(
                                MAX(node_info->silent_since, context->sweeper_since) + lease_us) };
        g_array_append_val(suspects, suspect);
    }
    Inquiry inquiry = { .context = context,
                        .suspects = suspects,
                        .has_healthy_peer = suspects->len && place_has_healthy_peer(context, NULL) };
    return parallel_for(suspects->len, MARKED_AT_ONCE, judge, &inquiry, error);
}

static gboolean drop(NodeChange *change, void *suspect, GError **error)
{
    change->remove = TRUE;
    return require_silence(change, suspect, error);
}

gboolean loss_forget(SchedulerContext *context, GError **error)
{
    g_autoptr(GArray) node_infos = fleet_nodes(context->fleet);
    for (guint i = 0; i < node_infos->len; i++) {
        const NodeInfo *node_info = &g_array_index(node_infos, NodeInfo, i);
        if (!node_info->record->removed || node_info->state != NODE_LOST ||
            node_info->placed.of[LOAD_RUNNERS])
            continue;
        g_autofree char *name = g_strdup(node_info->record->name);
        Suspect suspect = { .name = name, .revision = node_info->revision };
        /* One node at a time, since the cached records last only until the first yield. */
        gboolean is_empty = FALSE;
        return node_check_empty(context, name, &is_empty, error) &&
               (!is_empty || node_record_change(context, name, drop, &suspect, error));
    }
    return TRUE;
}
