#include "scheduler/daemon/gauges.h"

#include "common/monitor/monitor.h"
#include "scheduler/core/lifecycle.h"
#include "scheduler/etcd/upkeep.h"
#include "scheduler/state/cluster/fleet.h"

static void add_load(Metric *metric, const char *pool, Load load)
{
    static const char *const resources[LOAD_KINDS] = { "runners", "cpu", "memory_bytes", "disk_bytes" };
    for (LoadKind kind = 0; kind < LOAD_KINDS; kind++)
        metric_add(metric, (double)load.of[kind] / (kind == LOAD_CPU ? 1000 : 1), pool, resources[kind]);
}

static Metric unmet = { .type = METRIC_GAUGE,
                        .name = "torpor_pool_unmet",
                        .help = "What the runners that no node takes ask for.",
                        .labels = { "pool", "resource" } };

static void collect_nodes(const Fleet *fleet)
{
    static Metric nodes = { .type = METRIC_GAUGE,
                            .name = "torpor_nodes",
                            .help = "Nodes.",
                            .labels = { "pool", "state" } },
                  placed = { .type = METRIC_GAUGE,
                             .name = "torpor_pool_placed",
                             .help = "What the runners on its nodes ask for.",
                             .labels = { "pool", "resource" } },
                  capacity = { .type = METRIC_GAUGE,
                               .name = "torpor_pool_capacity",
                               .help = "The limits of its nodes that take runners, or else what they have.",
                               .labels = { "pool", "resource" } };
    g_autoptr(GArray) node_infos = fleet_nodes(fleet);
    for (guint i = 0; i < node_infos->len; i++) {
        const NodeInfo *node_info = &g_array_index(node_infos, NodeInfo, i);
        const Stored__Node *node = node_info->record;
        if (node->removed)
            continue;
        gboolean is_ready = node_info->state == NODE_READY;
        Load room = load_read(node->limit);
        for (LoadKind kind = 0; kind < LOAD_KINDS; kind++)
            room.of[kind] = room.of[kind] ? room.of[kind] : load_read(node->capacity).of[kind];
        metric_add(&nodes, 1, node->pool,
                   is_ready && node->cordoned ? "cordoned"
                                              : enum_word(&api__node_state__descriptor, node_info->state));
        add_load(&placed, node->pool, node_info->placed);
        add_load(&capacity, node->pool, is_ready && !node->cordoned ? room : (Load){ 0 });
        add_load(&unmet, node->pool, (Load){ 0 });
    }
}

static void collect_runners(const Fleet *fleet)
{
    static Metric runners = { .type = METRIC_GAUGE,
                              .name = "torpor_runners",
                              .help = "Runners that are on a node, or on their way.",
                              .labels = { "pool", "state" } };
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GArray) all = fleet_list_active(fleet, NULL, arena);
    for (guint i = 0; i < all->len; i++) {
        const ActiveRunner *runner = &g_array_index(all, ActiveRunner, i);
        gboolean is_frozen = runner->state == STATE_RUNNING && runner->is_frozen;
        metric_add(&runners, 1, runner->pool,
                   is_frozen ? "frozen" : enum_word(&api__runner_state__descriptor, runner->state));
        if (runner->is_unplaceable)
            add_load(&unmet, runner->pool, runner->load);
    }
}

static struct {
    const char *which;
    int64_t expire_time_us;
} certificates[3];
static size_t certificate_count;

void gauges_note_certificate(const char *which, int64_t expire_time_us)
{
    g_assert(certificate_count < G_N_ELEMENTS(certificates));
    certificates[certificate_count].which = which;
    certificates[certificate_count++].expire_time_us = expire_time_us;
}

static void collect_certificates(void)
{
    static Metric expiry = { .type = METRIC_GAUGE,
                             .name = "torpor_certificate_expiry_timestamp_seconds",
                             .help = "When a certificate runs out.",
                             .labels = { "certificate" } };
    for (size_t i = 0; i < certificate_count; i++)
        metric_add(&expiry, (double)certificates[i].expire_time_us / G_USEC_PER_SEC, certificates[i].which);
}

static const char *find_trouble(void *context)
{
    const Scheduler *scheduler = context;
    return scheduler->api && etcd_is_reachable(scheduler->context.etcd) ? NULL : "etcd does not answer";
}

static void collect_etcd_space(const Upkeep *upkeep)
{
    static Metric bytes = {
        .type = METRIC_GAUGE, .name = "torpor_etcd_bytes", .help = "The room in etcd.", .labels = { "kind" }
    };
    static Metric full = { .type = METRIC_GAUGE,
                           .name = "torpor_etcd_full",
                           .help = "Whether etcd is at its quota, and refuses writes." };
    EtcdSpace space = upkeep_space(upkeep);
    metric_add(&bytes, space.quota_bytes, "quota");
    metric_add(&bytes, space.file_bytes, "file");
    metric_add(&bytes, space.used_bytes, "used");
    metric_add(&bytes, space.record_bytes, "records");
    metric_add(&full, space.is_full);
}

static void collect(void *context, GString *out)
{
    static Metric etcd = { .type = METRIC_GAUGE,
                           .name = "torpor_etcd_up",
                           .help = "Whether etcd has answered the last request." },
                  sweeper = { METRIC_GAUGE, "torpor_sweeper", "Whether this scheduler is the elected one." };
    const Scheduler *scheduler = context;
    metric_add(&etcd, !find_trouble(context));
    metric_add(&sweeper, scheduler->context.is_sweeper);
    collect_certificates();
    if (scheduler->context.upkeep)
        collect_etcd_space(scheduler->context.upkeep);
    if (scheduler->api) {
        collect_nodes(scheduler->context.fleet);
        collect_runners(scheduler->context.fleet);
    }
}

gboolean scheduler_gauges_serve(Scheduler *scheduler, GError **error)
{
    return monitor_serve(scheduler->context.config->metrics_listen,
                         &(Monitor){ .collect = collect, .find_trouble = find_trouble, .context = scheduler },
                         error);
}
