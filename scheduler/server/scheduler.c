#include "scheduler/server/scheduler.h"

#include "common/base/log.h"
#include "common/crypto/pki.h"
#include "common/outbox/outbox.h"
#include "scheduler/audit/trail.h"
#include "scheduler/etcd/upkeep.h"
#include "scheduler/server/api.h"
#include "scheduler/server/gate.h"
#include "scheduler/server/sweeper.h"
#include "scheduler/server/uplink.h"
#include "scheduler/state/access.h"
#include "scheduler/state/chronicle.h"
#include "scheduler/state/continuity.h"
#include "scheduler/state/demand.h"
#include "scheduler/state/enrolments.h"
#include "scheduler/state/fleet.h"
#include "scheduler/state/space.h"
#include "scheduler/state/vaults.h"
#include "torpor/cluster/v1/cluster.pb-c.h"

static char *authenticate_node(RpcCall *call, void *context, GError **error)
{
    const Scheduler *scheduler = context;
    g_autofree char *node = pki_node_name(rpc_peer_name(call));
    if (!node)
        error_set(error, ERR_DENIED, "the certificate is not a node's");
    else if (scheduler->peer_certificate)
        enrolments_admit(scheduler->enrolments, node, scheduler->peer_certificate(call), error);
    return *error ? NULL : g_steal_pointer(&node);
}

gboolean scheduler_is_healthy(void *scheduler)
{
    return etcd_is_reachable(((Scheduler *)scheduler)->region.etcd);
}

static gboolean store_audit(void *region, const Stored__AuditBatch *batch, GError **error)
{
    return trail_append(region, batch, error);
}

gboolean scheduler_start(Scheduler *scheduler, const Key *master, GError **error)
{
    Region *region = &scheduler->region;
    region->etcd = etcd_new(region->config->etcd);
    region->upkeep = upkeep_start(region->etcd, &region->is_sweeper);
    continuity_start(region);
    region->vaults = vaults_new(region->etcd, region->store, master);
    region->demands = demands_new();
    region->space = space_new();
    entries_follow(region);
    region->access = access_follow(region->etcd);
    region->fleet = fleet_follow(region->etcd, &scheduler->tls);
    continuity_ask_nodes(region);
    region->chronicle = chronicle_follow(region->etcd);
    scheduler->enrolments = enrolments_follow(region->etcd);
    if (scheduler->keyring)
        masters_follow(vaults_masters(region->vaults), region->config, scheduler->keyring);
    /* A wrong master key shows now, and not at some later call. */
    while (!vaults_check(region->vaults, error) || !vaults_get(region->vaults, ADMIN_TENANT, error) ||
           !(region->signing_key = vaults_load_signing_key(region->vaults, error))) {
        if (!error_is_transient(*error))
            return FALSE;
        g_clear_error(error);
        coro_sleep(250);
    }

    region->outbox = outbox_new(store_audit, region);
    RpcServerOptions for_nodes = { region->config->uplink_listen,
                                   &scheduler->tls,
                                   TRUE,
                                   &cluster__uplink__descriptor,
                                   uplink_routes,
                                   scheduler,
                                   authenticate_node,
                                   scheduler_is_healthy };
    if (!(scheduler->uplink = rpc_serve(&for_nodes, error)))
        return fail_in(error, "uplink_listen: ");
    if (!(scheduler->api = gate_open(scheduler, error)))
        return g_str_has_prefix((*error)->message, RPC_CANNOT_LISTEN) && fail_in(error, "listen: ");
    sweeper_start(region);
    log_info("%s serves clients on port %d and nodes on port %d", region->config->name,
             rpc_server_port(scheduler->api), rpc_server_port(scheduler->uplink));
    return TRUE;
}
