#include "nodeagent/agent/daemon/gauges.h"

#include <sys/statvfs.h>

#include "common/monitor/monitor.h"
#include "nodeagent/agent/instance/instance.h"
#include "nodeagent/agent/node/health.h"

static const char *find_trouble(void *context)
{
    const Node *node = context;
    if (!node->registered || node->fenced)
        return "the node has no lease";
    if (node->disk_full)
        return "the disk is at its floor";
    if (!health_state_folder_is_writable(node))
        return "the state folder cannot be written";
    return network_has_bridge(node->network) ? NULL : "the bridge is down";
}

static const char *state_of(const Instance *instance)
{
    const InstanceLife *life = instance_life(instance);
    if (!life->epoch)
        return instance_is_starting(instance) ? "starting" : "cached";
    if (life->state != LIFE_RUNNING)
        return "leaving";
    return life->freezes & FROZEN_IDLE ? "frozen" : "running";
}

static void count_instance(void *id, void *instance, void *metric)
{
    metric_add(metric, 1, state_of(instance));
}

static void collect(void *context, GString *out)
{
    static Metric bridge = { METRIC_GAUGE, "torpor_bridge_up", "Whether the bridge answers." },
                  fenced = { METRIC_GAUGE, "torpor_node_fenced",
                             "Whether it has frozen all for want of a lease." },
                  disk_full = { METRIC_GAUGE, "torpor_node_starved",
                                "Whether it has frozen all for want of disk." },
                  unhealthy = { METRIC_GAUGE, "torpor_node_unhealthy", "Whether it reports a problem." },
                  free_space = { METRIC_GAUGE, "torpor_node_disk_free_bytes", "Of the state folder." },
                  disks = { .type = METRIC_GAUGE,
                            .name = "torpor_node_disks",
                            .help = "Runners' disks on the node.",
                            .labels = { "state" } },
                  expiry = { .type = METRIC_GAUGE,
                             .name = "torpor_certificate_expiry_timestamp_seconds",
                             .help = "When a certificate runs out.",
                             .labels = { "certificate" } };
    const Node *node = context;
    gboolean has_answered = network_scrape(node->network, out);
    struct statvfs disk = { 0 };
    statvfs(node->config->state_dir, &disk);
    metric_add(&bridge, has_answered);
    metric_add(&fenced, node->fenced);
    metric_add(&disk_full, node->disk_full);
    g_autoptr(Arena) arena = arena_new();
    const Stored__NodeHealth *health = health_describe(node, arena);
    metric_add(&unhealthy, *health->problem != '\0');
    metric_add(&disks, health->set_aside_disks, "set_aside");
    metric_add(&free_space, disk.f_bavail * disk.f_frsize);
    if (node->certificate_expiry_us)
        metric_add(&expiry, (double)node->certificate_expiry_us / G_USEC_PER_SEC, "node");
    g_hash_table_foreach(node->instances, count_instance, &disks);
}

gboolean node_gauges_serve(Node *node, GError **error)
{
    return monitor_serve(node->config->metrics_listen,
                         &(Monitor){ .collect = collect, .find_trouble = find_trouble, .context = node },
                         error);
}
