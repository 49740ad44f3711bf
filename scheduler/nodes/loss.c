#include "scheduler/nodes/loss.h"

#include "common/base/log.h"
#include "scheduler/control/place.h"
#include "scheduler/state/fleet.h"
#include "scheduler/state/roster.h"

#define MARKED_AT_ONCE 16

typedef struct {
    char *name;
    int64_t revision;
    gboolean is_overdue;
} Suspect;

typedef struct {
    const Region *region;
    GArray *suspects;
    gboolean has_witness;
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
    if (!suspect->is_overdue && !inquiry->has_witness)
        return TRUE;
    g_autoptr(GError) cause = NULL;
    if (roster_change(inquiry->region, suspect->name, mark_lost, suspect, &cause))
        log_node(warning, suspect->name, "it is lost");
    return !cause || error_is(cause, ERR_ABORTED) || fail_with(error, cause);
}

/* With no witness, a node gets a second lease, counted from when the control plane was back. */
gboolean loss_find(const Region *region, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GArray) members = fleet_members(region->fleet);
    g_autoptr(GArray) suspects = g_array_new(FALSE, FALSE, sizeof(Suspect));
    int64_t lease_us = (int64_t)region->config->node_lease_ms * 1000;
    for (guint i = 0; i < members->len; i++) {
        const Member *member = &g_array_index(members, Member, i);
        if (member->state != NODE_UNREACHABLE)
            continue;
        Suspect suspect = { arena_strdup(arena, member->record->name), member->revision,
                            deadline_passed(MAX(member->silent_since, region->sweeper_since) + lease_us) };
        g_array_append_val(suspects, suspect);
    }
    Inquiry inquiry = { region, suspects, suspects->len && place_has_witness(region, NULL) };
    return parallel_for(suspects->len, MARKED_AT_ONCE, judge, &inquiry, error);
}

static gboolean drop(NodeChange *change, void *suspect, GError **error)
{
    change->remove = TRUE;
    return require_silence(change, suspect, error);
}

gboolean loss_forget(const Region *region, GError **error)
{
    g_autoptr(GArray) members = fleet_members(region->fleet);
    for (guint i = 0; i < members->len; i++) {
        const Member *member = &g_array_index(members, Member, i);
        if (!member->record->removed || member->state != NODE_LOST || member->placed.of[LOAD_RUNNERS])
            continue;
        g_autofree char *name = g_strdup(member->record->name);
        Suspect suspect = { name, member->revision };
        /* One at a time, since the members last only until the first yield. */
        return roster_is_empty(region, name, error) ? roster_change(region, name, drop, &suspect, error)
                                                    : !*error;
    }
    return TRUE;
}
