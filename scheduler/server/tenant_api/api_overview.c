/* The RPC that sums up a tenant's runners and rollouts. */
#include "scheduler/rollout/rollout.h"
#include "scheduler/server/calls/api.h"
#include "scheduler/state/cluster/fleet.h"

#define STATES (STATE_DELETING + 1)
#define LIMIT_ROLLOUTS 100

static gboolean count_runners(const SchedulerContext *context, const char *tenant, uint64_t counts[STATES],
                              GError **error)
{
    static const char *const prefixes[] = { KEYS_RUNNERS, KEYS_FAILED, KEYS_LOCKED_FOR_MOVE };
    g_autoptr(Arena) arena = arena_new();
    EtcdRange ranges[G_N_ELEMENTS(prefixes)];
    EtcdPage pages[G_N_ELEMENTS(prefixes)];
    for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++) {
        const char *folder = key_named(arena, prefixes[i], tenant, "");
        ranges[i] = (EtcdRange){ .from = folder, .to = etcd_prefix_end(arena, folder), .limit = 1 };
    }
    if (!etcd_read(context->etcd, ranges, G_N_ELEMENTS(ranges), arena, pages, error))
        return FALSE;
    counts[STATE_FAILED] = pages[1].total;
    counts[STATE_MOVING] = pages[2].total;
    g_autoptr(GArray) runners = fleet_list_active(context->fleet, NULL, arena);
    for (guint i = 0; i < runners->len; i++) {
        const ActiveRunner *runner = &g_array_index(runners, ActiveRunner, i);
        gboolean is_frozen = runner->state == STATE_RUNNING && runner->is_frozen;
        if (g_str_equal(runner->tenant, tenant) && runner->state < STATES &&
            runner->state != STATE_HIBERNATED)
            counts[is_frozen ? API__RUNNER_STATE__RUNNER_STATE_FROZEN : runner->state]++;
    }
    uint64_t others = 0;
    for (size_t i = 0; i < STATES; i++)
        others += counts[i];
    counts[STATE_HIBERNATED] = pages[0].total - MIN(others, pages[0].total);
    return TRUE;
}

API_HANDLER(api_get_overview)
{
    Arena *arena = rpc_arena(call);
    Api__Overview overview = API__OVERVIEW__INIT;
    overview.region = ((SchedulerContext *)context)->config->region;
    overview.tenant = api_token(call)->tenant;
    uint64_t counts[STATES] = { 0 };
    Listing rolling;
    if (!count_runners(context, overview.tenant, counts, error) ||
        !api_list(call, context, KEYS_ROLLING, &stored__index_entry__descriptor, LIMIT_ROLLOUTS, "", &rolling,
                  error))
        return FALSE;
    for (Api__RunnerState state = STATE_STARTING; state < STATES; state++) {
        Api__StateCount *count = message_new(arena, &api__state_count__descriptor);
        count->state = state;
        count->runners = counts[state];
        message_append(arena, &overview, counts, count);
    }
    for (size_t i = 0; i < rolling.n_records; i++) {
        g_autoptr(GError) gone = NULL;
        const Api__Rollout *rollout = rollout_get(
            context, overview.tenant, ((Stored__IndexEntry *)rolling.records[i])->name, arena, &gone);
        if (rollout)
            message_append(arena, &overview, rollouts, (Api__Rollout *)rollout);
    }
    return rpc_reply(call, &overview);
}
