#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/config/yaml.h"
#include "common/crypto/pki.h"
#include "common/loop/daemon.h"
#include "common/outbox/outbox.h"
#include "proto/limits.h"
#include "scheduler/audit/trail.h"
#include "scheduler/server/api.h"
#include "scheduler/server/sweeper.h"
#include "scheduler/server/uplink.h"
#include "scheduler/state/fleet.h"
#include "scheduler/state/vaults.h"
#include "torpor/cluster/v1/cluster.pb-c.h"

#define HOUR_MS (3600 * 1000ULL)
#define LEAST_TOKEN_LENGTH 32

typedef struct {
    Region region; /* First, since handlers are given this as a Region. */
    Arena *arena;
    RpcTls tls;
    char *admin_token;
} Scheduler;

static char *authenticate_client(RpcCall *call, void *scheduler, GError **error)
{
    const char *token = rpc_token(call);
    if (secret_equals(token, ((Scheduler *)scheduler)->admin_token))
        return g_strdup(ADMIN_TENANT);
    error_set(error, ERR_UNAUTHENTICATED,
              *token ? "the token is not valid for this cluster"
                     : "the call has no \"authorization: Bearer TOKEN\"");
    return NULL;
}

static char *authenticate_node(RpcCall *call, void *scheduler, GError **error)
{
    char *node = pki_node_name(rpc_peer_name(call));
    if (!node)
        error_set(error, ERR_DENIED, "the certificate is not a node's");
    return node;
}

static gboolean is_healthy(void *region)
{
    return etcd_is_reachable(((Region *)region)->etcd);
}

static gboolean store_audit(void *region, const Stored__AuditBatch *batch, GError **error)
{
    return trail_append(region, batch, error);
}

static void flush_audit(void *outbox)
{
    outbox_flush(outbox, deadline_in(1000));
}

static gboolean complete_config(Config__Scheduler *config, GError **error)
{
    if (!yaml_require(config,
                      "listen uplink_listen tls.ca_file tls.cert_file tls.key_file etcd.endpoints store "
                      "master_key_file admin_token_file",
                      error))
        return FALSE;
    config->name = *config->name ? config->name : (char *)g_get_host_name();
    config->region = *config->region ? config->region : "local";
    config->node_lease_ms = config->node_lease_ms ? config->node_lease_ms : 10000;
    config->seal_size_bytes = config->seal_size_bytes ? config->seal_size_bytes : MIB;
    config->seal_age_ms = config->seal_age_ms ? config->seal_age_ms : 60000;
    config->run_token_ttl_ms = config->run_token_ttl_ms ? config->run_token_ttl_ms : HOUR_MS / 4;
    config->audit_retention_ms = config->audit_retention_ms ? config->audit_retention_ms : 90 * 24 * HOUR_MS;
    config->gc_interval_ms = config->gc_interval_ms ? config->gc_interval_ms : HOUR_MS / 12;
    config->code_retention_ms = config->code_retention_ms ? config->code_retention_ms : 7 * 24 * HOUR_MS;
    if (config->code_retention_ms < 1000 || config->code_retention_ms > NEVER_MS)
        return fail(error, ERR_INVALID, "code_retention must be from 1s to 36500d, or never");
    if (config->gc_interval_ms < 100)
        return fail(error, ERR_INVALID, "gc_interval must be at least 100ms");
    if (config->run_token_ttl_ms < 2000 || config->run_token_ttl_ms > 24 * HOUR_MS)
        return fail(error, ERR_INVALID, "run_token_ttl must be from 2s to 24h");
    if (config->audit_retention_ms > 36500 * 24 * HOUR_MS)
        return fail(error, ERR_INVALID, "audit_retention must be at most 36500d");
    if (!node_lease_is_valid(config->node_lease_ms))
        return fail(error, ERR_INVALID, "node_lease must be " NODE_LEASE_RULE);
    if (config->seal_size_bytes > 16 * MIB)
        return fail(error, ERR_INVALID, "seal_size must be at most 16MiB");
    return name_check("region", config->region, error);
}

static gboolean load(Scheduler *scheduler, const char *config_path, GError **error)
{
    Region *region = &scheduler->region;
    Config__Scheduler *config =
        yaml_read(scheduler->arena, &config__scheduler__descriptor, config_path, error);
    if (!config || !(complete_config(config, error) || fail_in(error, "%s: ", config_path)))
        return FALSE;
    g_auto(Key) master;
    if (!rpc_tls_load(&scheduler->tls, scheduler->arena, config->tls->ca_file, config->tls->cert_file,
                      config->tls->key_file, error) ||
        !key_load(&master, config->master_key_file, error) ||
        !(scheduler->admin_token = file_read_text(config->admin_token_file, error)) ||
        !(region->store = store_open(config->store, error)))
        return FALSE;
    if (strlen(scheduler->admin_token) < LEAST_TOKEN_LENGTH)
        return fail(error, ERR_INVALID, "%s: a token has at least %d characters", config->admin_token_file,
                    LEAST_TOKEN_LENGTH);
    if (!reach_init(&region->reach, config->egress, scheduler->arena, error))
        return fail_in(error, "%s: egress.", config_path);
    region->config = config;
    region->outward = http_client_new(pki_trust_file(config->egress ? config->egress->ca_file : ""), "", "");
    region->etcd = etcd_new(config->etcd);
    region->vaults = vaults_new(region->etcd, region->store, &master);
    return TRUE;
}

static gboolean start(const char *config_path, GError **error)
{
    static Scheduler scheduler;
    static RpcServer *api, *uplink;
    Region *region = &scheduler.region;
    scheduler.arena = arena_new();
    if (!load(&scheduler, config_path, error))
        return FALSE;
    entries_follow(region);
    region->fleet = fleet_follow(region->etcd, &scheduler.tls);
    /* A wrong master key shows now, and not at some later call. */
    while (!vaults_get(region->vaults, ADMIN_TENANT, error) ||
           !(region->signing_key = vaults_load_signing_key(region->vaults, error))) {
        if (!error_is_transient(*error))
            return FALSE;
        g_clear_error(error);
        coro_sleep(250);
    }

    region->outbox = outbox_new(store_audit, region);
    daemon_at_stop(flush_audit, region->outbox);
    RpcServerOptions for_nodes = { region->config->uplink_listen,
                                   &scheduler.tls,
                                   TRUE,
                                   &cluster__uplink__descriptor,
                                   uplink_routes,
                                   &scheduler,
                                   authenticate_node,
                                   is_healthy };
    RpcServerOptions for_clients = { region->config->listen,   &scheduler.tls, FALSE,
                                     &api__torpor__descriptor, api_routes,     &scheduler,
                                     authenticate_client,      is_healthy,     api_finished };
    if (!(uplink = rpc_serve(&for_nodes, error)) || !(api = rpc_serve(&for_clients, error)))
        return FALSE;
    sweeper_start(region);
    log_info("%s serves clients on port %d and nodes on port %d", region->config->name, rpc_server_port(api),
             rpc_server_port(uplink));
    return TRUE;
}

int main(int argc, char **argv)
{
    daemon_main(argc, argv, "Serves the Torpor API, and keeps the state of a region in etcd.", NULL, start);
}
