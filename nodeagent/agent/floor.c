#include "nodeagent/agent/floor.h"

#include "common/base/log.h"
#include "nodeagent/agent/health.h"
#include "nodeagent/agent/idle.h"
#include "nodeagent/agent/room.h"
#include "proto/limits.h"

/* The guard looks again before writers this fast can have passed the next line. */
#define FASTEST_BYTES_PER_MS ((int64_t)(4 * MIB))
/* While space is tight, a runner may grow by this part of the floor. */
#define ALLOWANCE_DIVISOR 32
#define NAMED_RUNNERS 5

typedef struct {
    Node *node;
    gboolean is_tight;
    GString *names; /* Of the runners that are frozen for growing. */
    unsigned count;
} Guard;

static uint64_t footprint_bytes(const Instance *instance)
{
    return (uint64_t)volume_image_status(instance->folder).st_blocks * S_BLKSIZE +
           cgroup_unwritten_bytes(instance->node->host->cgroups, instance->id);
}

static void watch_growth(void *id, void *value, void *arg)
{
    Instance *instance = value;
    Guard *guard = arg;
    Growth *growth = &instance->growth;
    gboolean was_stopped = growth->is_stopped;
    if (!guard->is_tight || !instance->volume) {
        *growth = (Growth){ 0 };
    } else if (!was_stopped && !instance->idle.dozing && instance->is_open) {
        uint64_t bytes = footprint_bytes(instance);
        growth->least_bytes = growth->least_bytes ? MIN(growth->least_bytes, bytes) : bytes;
        growth->is_stopped =
            bytes - growth->least_bytes > guard->node->config->disk_floor_bytes / ALLOWANCE_DIVISOR;
    }
    if (growth->is_stopped != was_stopped) {
        guard->node->standstills++;
        instance_apply_freeze(instance);
        idle_report(instance);
    }
    if (growth->is_stopped && guard->count++ < NAMED_RUNNERS)
        g_string_append_printf(guard->names, "%s%s of tenant %s", guard->names->len ? ", " : "",
                               instance->assignment->name, instance->assignment->tenant);
}

static void report(void *id, void *instance, void *unused)
{
    idle_report(instance);
}

static void set_starved(Node *node, gboolean starved)
{
    if (starved == node->starved)
        return;
    node->starved = starved;
    instances_apply_freeze(node);
    g_hash_table_foreach(node->instances, report, NULL);
}

static void note_health(const Guard *guard, gboolean is_below_floor)
{
    g_autoptr(GString) problem = g_string_new("the node is short of disk space");
    if (guard->node->starved)
        g_string_append(problem, ", and has frozen all runners");
    if (guard->count)
        g_string_append_printf(problem, "; frozen for filling it: %s", guard->names->str);
    if (guard->count > NAMED_RUNNERS)
        g_string_append_printf(problem, ", and %u more", guard->count - NAMED_RUNNERS);
    health_note_space(guard->node, is_below_floor || guard->count ? problem->str : NULL, is_below_floor);
}

/* Each line is crossed again only with a margin, so that the node does not flap. */
static void keep_guarding(void *arg)
{
    Node *node = arg;
    const int64_t floor = (int64_t)node->config->disk_floor_bytes, margin = floor / 8;
    Guard guard = { .node = node, .names = g_string_new(NULL) };
    for (gboolean is_below_floor = FALSE;;) {
        int64_t headroom = room_headroom_bytes(node, floor);
        gboolean was_tight = guard.is_tight;
        guard.is_tight = headroom < floor / 2 + (was_tight ? margin : 0);
        is_below_floor = headroom < (is_below_floor ? margin : 0);
        g_string_truncate(guard.names, guard.count = 0);
        if (guard.is_tight || was_tight)
            g_hash_table_foreach(node->instances, watch_growth, &guard);
        set_starved(node, headroom < -floor / 2 + (node->starved ? margin : 0));
        note_health(&guard, is_below_floor);
        int64_t to_next_line = guard.is_tight ? (headroom + floor / 2) / 4 : headroom - floor / 2;
        coro_sleep(node->starved ? 100 : CLAMP(to_next_line / FASTEST_BYTES_PER_MS, 5, 1000));
    }
}

void floor_start(Node *node)
{
    coro_spawn(keep_guarding, node);
}
