#include "nodeagent/agent/space/floor.h"

#include "common/base/log.h"
#include "nodeagent/agent/instance/footprint.h"
#include "nodeagent/agent/instance/report.h"
#include "nodeagent/agent/node/disk_space.h"
#include "nodeagent/agent/node/health.h"
#include "proto/limits.h"

/* The guard looks again before writers this fast can have passed the next line. */
#define FASTEST_BYTES_PER_MS ((int64_t)(4 * MIB))
/* While space is tight, a runner may grow by this part of the floor. */
#define ALLOWANCE_DIVISOR 32
#define NAMED_RUNNERS 5

typedef struct {
    Node *node;
    gboolean is_tight;
    GString *names; /* The runners that are frozen for growing. */
    unsigned count;
} Guard;

static void watch_growth(void *id, void *value, void *arg)
{
    Instance *instance = value;
    Guard *guard = arg;
    const InstanceLife *life = instance_life(instance);
    gboolean grows = (life->freezes & FROZEN_GROWING) != 0;
    if (!guard->is_tight || !instance_disk(instance)) {
        footprint_forget_growth(instance);
        grows = FALSE;
    } else if (!grows && life->state == LIFE_RUNNING && !(life->freezes & FROZEN_IDLE)) {
        grows =
            footprint_measure_growth(instance) > guard->node->config->disk_floor_bytes / ALLOWANCE_DIVISOR;
    }
    if (instance_set_frozen(instance, FROZEN_GROWING, grows)) {
        guard->node->freeze_generation++;
        report_send_soon(instance);
    }
    const Stored__Assignment *assignment = instance_assignment(instance);
    if (grows && guard->count++ < NAMED_RUNNERS)
        g_string_append_printf(guard->names, "%s%s of tenant %s", guard->names->len ? ", " : "",
                               assignment->name, assignment->tenant);
}

static void report(void *id, void *instance, void *unused)
{
    report_send_soon(instance);
}

static void set_disk_full(Node *node, gboolean disk_full)
{
    if (disk_full == node->disk_full)
        return;
    node->disk_full = disk_full;
    instances_apply_freeze(node);
    g_hash_table_foreach(node->instances, report, NULL);
}

static void note_health(const Guard *guard, gboolean is_below_floor)
{
    g_autoptr(GString) problem = g_string_new("the node is short of disk space");
    if (guard->node->disk_full)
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
        int64_t headroom = disk_space_headroom_bytes(node, floor);
        gboolean was_tight = guard.is_tight;
        guard.is_tight = headroom < floor / 2 + (was_tight ? margin : 0);
        is_below_floor = headroom < (is_below_floor ? margin : 0);
        g_string_truncate(guard.names, guard.count = 0);
        if (guard.is_tight || was_tight)
            g_hash_table_foreach(node->instances, watch_growth, &guard);
        set_disk_full(node, headroom < -floor / 2 + (node->disk_full ? margin : 0));
        note_health(&guard, is_below_floor);
        int64_t to_next_line = guard.is_tight ? (headroom + floor / 2) / 4 : headroom - floor / 2;
        coro_sleep(node->disk_full ? 100 : CLAMP(to_next_line / FASTEST_BYTES_PER_MS, 5, 1000));
    }
}

void floor_start(Node *node)
{
    coro_spawn(keep_guarding, node);
}
