#include "scheduler/server/startup/scheduler.h"

#include "common/base/log.h"
#include "common/crypto/pki.h"
#include "common/outbox/outbox.h"
#include "scheduler/audit/audit_log.h"
#include "scheduler/etcd/upkeep.h"
#include "scheduler/server/calls/api.h"
#include "scheduler/server/calls/auth.h"
#include "scheduler/server/internal_api/uplink.h"
#include "scheduler/state/cluster/continuity.h"
#include "scheduler/state/cluster/enrolments.h"
#include "scheduler/state/cluster/fleet.h"
#include "scheduler/state/encryption/vaults.h"
#include "scheduler/state/runners/lifecycle_log.h"
#include "scheduler/state/tenants/access.h"
#include "scheduler/state/tenants/counters.h"
#include "scheduler/state/tenants/space.h"
#include "scheduler/sweeper/sweeper.h"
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

static gboolean store_audit(void *context, const Stored__AuditBatch *batch, GError **error)
{
    return audit_log_append(context, batch, error);
}

gboolean scheduler_start(Scheduler *scheduler, const Key *master, GError **error)
{
    SchedulerContext *context = &scheduler->context;
    context->etcd = etcd_new(context->config->etcd);
    context->upkeep = upkeep_start(context->etcd, &context->is_sweeper);
    continuity_start(context);
    context->vaults = vaults_new(context->etcd, context->store, master);
    context->tenant_counters = tenant_counters_new();
    context->space = space_new();
    runner_handles_follow(context);
    context->access = access_follow(context->etcd);
    context->fleet = fleet_follow(context->etcd, &scheduler->tls);
    continuity_ask_nodes(context);
    context->lifecycle_log = lifecycle_log_follow(context->etcd);
    scheduler->enrolments = enrolments_follow(context->etcd);
    if (scheduler->keyring)
        master_keys_follow(vaults_master_keys(context->vaults), context->config, scheduler->keyring);
    /* A wrong master key shows now, and not at some later call. */
    while (!vaults_check(context->vaults, error) || !vaults_get(context->vaults, ADMIN_TENANT, error) ||
           !(context->signing_key = vaults_load_signing_key(context->vaults, error))) {
        if (!error_is_transient(*error))
            return FALSE;
        g_clear_error(error);
        coro_sleep(250);
    }

    context->outbox = outbox_new(store_audit, context);
    RpcServerOptions for_nodes = { .address = context->config->uplink_listen,
                                   .tls = &scheduler->tls,
                                   .mutual = TRUE,
                                   .service = &cluster__uplink__descriptor,
                                   .routes = uplink_routes,
                                   .context = scheduler,
                                   .authenticate = authenticate_node,
                                   .is_healthy = scheduler_is_healthy };
    if (!(scheduler->uplink = rpc_serve(&for_nodes, error)))
        return fail_in(error, "uplink_listen: ");
    if (!(scheduler->api = auth_serve_api(scheduler, error)))
        return error_has_reason(*error, REASON_CANNOT_LISTEN) && fail_in(error, "listen: ");
    sweeper_start(context);
    log_info("%s serves clients on port %d and nodes on port %d", context->config->name,
             rpc_server_port(scheduler->api), rpc_server_port(scheduler->uplink));
    return TRUE;
}
