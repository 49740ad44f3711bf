#include <sys/stat.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/config/check.h"
#include "common/config/yaml.h"
#include "common/crypto/tls.h"
#include "common/loop/daemon.h"
#include "common/policy/egress_policy.h"
#include "nodeagent/agent/actions/images.h"
#include "nodeagent/agent/actions/recover.h"
#include "nodeagent/agent/actions/repair.h"
#include "nodeagent/agent/actions/stop.h"
#include "nodeagent/agent/daemon/gauges.h"
#include "nodeagent/agent/daemon/heartbeat.h"
#include "nodeagent/agent/daemon/service.h"
#include "nodeagent/agent/instance/membership.h"
#include "nodeagent/agent/node/disk_space.h"
#include "nodeagent/agent/node/health.h"
#include "nodeagent/agent/node/renewal.h"
#include "nodeagent/agent/node/set_aside.h"
#include "nodeagent/agent/running/upload_store.h"
#include "nodeagent/agent/space/admission.h"
#include "nodeagent/agent/space/eviction.h"
#include "nodeagent/agent/space/floor.h"
#include "nodeagent/host/image.h"

static gboolean release_wanted;

static char *authenticate(RpcCall *call, void *node, GError **error)
{
    if (g_str_equal(rpc_peer_name(call), PKI_SCHEDULER_NAME))
        return g_strdup(PKI_SCHEDULER_NAME);
    error_set(error, ERR_DENIED, "the certificate is not a scheduler's");
    return NULL;
}

static gboolean is_healthy(void *context)
{
    const Node *node = context;
    return node->registered && !node->fenced;
}

static gboolean complete_config(Config__Node *config, GError **error)
{
    if (!yaml_require(config, "listen schedulers tls.ca_file tls.cert_file tls.key_file state_dir store",
                      error))
        return FALSE;
    config->advertise = *config->advertise ? config->advertise : config->listen;
    config->pool = *config->pool ? config->pool : "general";
    config->max_runners = config->max_runners ? config->max_runners : 1000;
    config->grace_ms = config->grace_ms ? config->grace_ms : 10000;
    return name_check("pool", config->pool, error) || fail_in(error, "pool: ");
}

static gboolean check_certificate(const Config__Tls *tls, Certificate *own, GError **error)
{
    g_autoptr(GError) cause = NULL;
    if (!tls_check_member(tls, own, &cause))
        return fail(error, error_code(cause), "tls.%s%s", cause->message,
                    error_is(cause, ERR_PRECONDITION) ? "; " RENEWAL_ADVICE : "");
    g_autofree char *name = pki_node_name(own->name);
    return name || fail(error, ERR_INVALID, "tls.cert_file: its common name must be NAME" PKI_NODE_SUFFIX);
}

/* What only serving needs, before anything on the host is changed. */
static gboolean check_config(const Config__Node *config, Certificate *own, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    EgressPolicy reach;
    return config_check_address("listen", config->listen, error) &&
           config_check_address("advertise", config->advertise, error) &&
           config_check_addresses("schedulers", config->schedulers, config->n_schedulers, error) &&
           config_check_files(config, error) && check_certificate(config->tls, own, error) &&
           (egress_policy_init(&reach, config->egress, arena, error) || fail_in(error, "egress."));
}

static gboolean release(const Node *node, GError **error)
{
    g_autoptr(GList) instances = g_hash_table_get_values(node->instances);
    for (const GList *item = instances; item; item = item->next)
        if (!instance_shut_down(item->data, error))
            return FALSE;
    return network_release(node->config->state_dir, error) && host_release(node->host, error);
}

static gboolean has_sandbox(void *id, void *instance, void *unused)
{
    return instance_disk(instance) != NULL;
}

/* The blank disks and the host image follow from the host's own files, and are not durable. So they are made
 * afresh whenever that is safe. */
static gboolean rebuild_derived_files(const Node *node, GError **error)
{
    const Host *host = node->host;
    return images_clear_drafts(node, error) && tree_remove(host->blanks_dir, error) &&
           (g_hash_table_find(node->instances, has_sandbox, NULL) ||
            image_build_host(host->images_dir, error));
}

static void stop(void *network)
{
    network_stop(network);
}

static gboolean serve(Node *node, const Certificate *own, Arena *arena, GError **error)
{
    static RpcTls tls;
    static RpcServer *server;
    const Config__Node *config = node->config;
    if (!rpc_tls_load(&tls, arena, config->tls->ca_file, config->tls->cert_file, config->tls->key_file,
                      error) ||
        !rebuild_derived_files(node, error))
        return FALSE;

    /* Other calls also leave a scheduler whose store is away, which must not cost the lease. */
    node->uplink = rpc_channel_new(&(RpcChannelOptions){ .service = &cluster__uplink__descriptor,
                                                         .endpoints = config->schedulers,
                                                         .endpoint_count = config->n_schedulers,
                                                         .tls = &tls,
                                                         .server_name = PKI_SCHEDULER_NAME,
                                                         .steady_method = "Heartbeat" });
    if (!node_gauges_serve(node, error) || !network_serve(node->network, node->uplink, error))
        return FALSE;
    node->spare = spare_new(node->host->spare_dir, node->host->blanks_dir, node->host->tracker);
    daemon_at_stop(stop, node->network);
    server = rpc_serve(&(RpcServerOptions){ .address = config->listen,
                                            .tls = &tls,
                                            .mutual = TRUE,
                                            .service = &cluster__node__descriptor,
                                            .routes = service_routes,
                                            .context = node,
                                            .authenticate = authenticate,
                                            .is_healthy = is_healthy },
                       error);
    if (!server)
        return fail_in(error, "listen: ");
    renewal_start(node, server, &tls, own);
    eviction_start(node);
    floor_start(node);
    repair_start(node);
    health_start(node);
    set_aside_start(node);
    heartbeat_start(node, config->advertise);
    g_autofree char *name = pki_node_name(own->name);
    log_info("%s serves on port %d, with %u disks", name, rpc_server_port(server),
             g_hash_table_size(node->instances));
    return TRUE;
}

/* No other thread runs yet, and no program that the agent starts is to see the store's secrets. */
static gboolean open_store(Node *node, GError **error)
{
    node->store = store_open(node->config->store, error);
    node->store_shares_disk = store_shares_disk(node->config->store, node->config->state_dir);
    g_auto(GStrv) names = g_listenv();
    for (char **name = names; *name; name++)
        if (store_is_variable(*name))
            g_unsetenv(*name);
    return node->store || fail_in(error, "store: ");
}

static gboolean open_services(Node *node, const char *config_path, GError **error)
{
    if (!open_store(node, error) || !membership_load(node, error) || !host_enable_limits(node->host, error) ||
        !(node->network = network_open(node->config, config_path, node->host, error)) ||
        !(node->writers = writers_load(node->config->state_dir, error)))
        return FALSE;
    g_autoptr(GError) cause = NULL;
    if (!(node->host->tracker = tracker_load(node->config->state_dir, &cause)))
        log_warning("writes cannot be tracked, so each snapshot reads the whole disk: %s", cause->message);
    return TRUE;
}

static gboolean run(Config__Node *config, const char *config_path, Arena *arena, GError **error)
{
    static Node node;
    g_auto(Certificate) own = { 0 };
    if (!complete_config(config, error) || (!release_wanted && !check_config(config, &own, error)))
        return FALSE;
    if (geteuid() != 0)
        return fail(error, ERR_DENIED, "torpor-node needs root, to make sandboxes");
    umask(022);
    node.config = config;
    health_init(&node);
    if (!folder_make(config->state_dir, 0700, error))
        return fail_in(error, "state_dir: ");
    if (!(node.host = host_open(config->state_dir, arena, error)) ||
        !disk_space_complete_config(config, error) ||
        (!release_wanted &&
         !(admission_configure(&node, error) && open_services(&node, config_path, error))) ||
        !set_aside_load(&node, error) || !instances_load(&node, error))
        return FALSE;
    if (!release_wanted)
        return serve(&node, &own, arena, error);
    if (!release(&node, error))
        return FALSE;
    loop_exit(EXIT_SUCCESS);
}

static gboolean start(const char *config_path, GError **error)
{
    static Arena *arena;
    arena = arena_new();
    Config__Node *config = yaml_read(arena, &config__node__descriptor, config_path, error);
    return config && (run(config, config_path, arena, error) ||
                      yaml_blame(&config__node__descriptor, config_path, error));
}

int main(int argc, char **argv)
{
    const GOptionEntry options[] = {
        { "release", 0, 0, G_OPTION_ARG_NONE, &release_wanted,
          "End the sandboxes that a stopped agent has left, keep their disks, and exit" },
        { NULL },
    };
    daemon_main(argc, argv, "Runs the sandboxes of one host. They go on running when it stops.", options,
                start);
}
