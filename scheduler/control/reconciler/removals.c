#include "scheduler/control/reconciler/removals.h"

#include "scheduler/state/cluster/fleet.h"
#include "torpor/cluster/v1/cluster.pb-c.h"

#define STOP_TIMEOUT_MS 30000
/* A node that is unreachable for longer than this sets the disk aside, and deletes it later by itself. */
#define KEPT_US (30 * G_TIME_SPAN_DAY)

void removal_add(RunnerChange *change)
{
    const Stored__Runner *runner = &change->runner;
    Stored__Removal removal = STORED__REMOVAL__INIT;
    removal.version = FORMAT_VERSION;
    removal.node = runner->node;
    removal.tenant = runner->tenant;
    removal.name = runner->name;
    removal.id = runner->id;
    removal.epoch = runner->epoch;
    removal.abandoned_epoch = runner->abandoned_epoch;
    removal.time_us = g_get_real_time();
    txn_put(change->txn, key_named(change->arena, KEYS_REMOVALS, runner->node, runner->id), &removal, 0);
}

static gboolean tell_node(const SchedulerContext *context, const Stored__Removal *removal, Arena *arena)
{
    Cluster__Instance instance = CLUSTER__INSTANCE__INIT;
    instance.tenant = removal->tenant;
    instance.name = removal->name;
    instance.id = removal->id;
    instance.epoch = removal->epoch;
    instance.abandoned_epoch = removal->abandoned_epoch;
    Cluster__StopRunnerRequest request = CLUSTER__STOP_RUNNER_REQUEST__INIT;
    request.instance = &instance;
    request.remove_disk = TRUE;
    g_autoptr(GError) silence = NULL;
    return fleet_call(context->fleet, removal->node, "StopRunner", &request, STOP_TIMEOUT_MS, arena,
                      &silence) != NULL;
}

static gboolean deliver(void *arg, const EtcdPair *pair, GError **error)
{
    const SchedulerContext *context = arg;
    g_autoptr(Arena) arena = arena_new();
    const Stored__Removal *removal = etcd_decode(pair, &stored__removal__descriptor, arena, error);
    if (!removal)
        return FALSE;
    gboolean is_obsolete =
        !fleet_node(context->fleet, removal->node).record || g_get_real_time() > removal->time_us + KEPT_US;
    if (!is_obsolete && !tell_node(context, removal, arena))
        return TRUE;
    g_autoptr(Txn) txn = txn_new();
    txn_delete(txn, pair->key, NULL);
    return txn_commit(txn, context->etcd, error) != 0;
}

gboolean removals_deliver(SchedulerContext *context, GError **error)
{
    return etcd_scan(context->etcd, KEYS_REMOVALS, NULL, deliver, context, error);
}
