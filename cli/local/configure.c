#include "cli/local/configure.h"

#include <unistd.h>

#include "cli/setup/etcd.h"
#include "cli/setup/files.h"
#include "cli/setup/keys.h"
#include "cli/shell/client.h"
#include "common/base/file.h"
#include "common/config/yaml.h"
#include "common/crypto/crypto.h"
#include "common/crypto/pki.h"
#include "common/store/store.h"

#define ON_LOOPBACK "IP:127.0.0.1"

#define STORE_VARIABLES "keys/store.ini"
#define VARIABLES_GROUP "environment"

static Config__Tls *issue(const Cluster *cluster, const Member *member, const char *authority,
                          const char *name, GError **error)
{
    return keys_issue(cluster_path(cluster, authority), member->folder, name, ON_LOOPBACK, cluster->arena,
                      error);
}

static char *address_of(const Cluster *cluster, const Member *member, const char *scheme, int port)
{
    return arena_printf(cluster->arena, "%s127.0.0.1:%u", scheme, member->ports[port]);
}

/* As many as the role has members. */
static char **addresses_of(const Cluster *cluster, Role role, const char *scheme, int port)
{
    char **addresses = arena_array(cluster->arena, char *, cluster->counts[role]), **next = addresses;
    for (size_t i = 0; i < cluster->n_members; i++)
        if (cluster->members[i]->role == role)
            *next++ = address_of(cluster, cluster->members[i], scheme, port);
    return addresses;
}

static gboolean configure_etcd(const Cluster *cluster, const Member *member, GError **error)
{
    const Config__Tls *tls = issue(cluster, member, ETCD_CA, "etcd", error);
    if (!tls)
        return FALSE;
    g_autoptr(GString) peers = g_string_new(NULL);
    for (size_t i = 0; i < cluster->counts[ROLE_ETCD]; i++)
        g_string_append_printf(peers, "%s%s=%s", i ? "," : "", cluster->members[i]->name,
                               address_of(cluster, cluster->members[i], "https://", 1));
    EtcdMember etcd = {
        .name = member->name, .data_dir = member->state_dir, .members = peers->str, .tls = tls
    };
    etcd.client_url = etcd.listen_client_url = address_of(cluster, member, "https://", 0);
    etcd.peer_url = etcd.listen_peer_url = address_of(cluster, member, "https://", 1);
    /* A lone member has no one to lose an election to, so it need not wait long for one. */
    etcd.heartbeat_ms = cluster->counts[ROLE_ETCD] == 1 ? 10 : 100;
    return write_text(member->config_path, etcd_format_config(&etcd), error);
}

static gboolean configure_scheduler(const Cluster *cluster, const Member *member, const Settings *settings,
                                    GError **error)
{
    Config__Etcd etcd = CONFIG__ETCD__INIT;
    etcd.endpoints = addresses_of(cluster, ROLE_ETCD, "https://", 0);
    etcd.n_endpoints = cluster->counts[ROLE_ETCD];
    Config__Authority authority = CONFIG__AUTHORITY__INIT;
    authority.key_file = cluster_path(cluster, CLUSTER_CA ".key");
    authority.endpoints = addresses_of(cluster, ROLE_SCHEDULER, "", 0);
    authority.uplinks = addresses_of(cluster, ROLE_SCHEDULER, "", 1);
    authority.n_endpoints = authority.n_uplinks = cluster->counts[ROLE_SCHEDULER];
    Config__Scheduler config = CONFIG__SCHEDULER__INIT;
    config.authority = &authority;
    config.name = member->name;
    config.listen = address_of(cluster, member, "", 0);
    config.uplink_listen = address_of(cluster, member, "", 1);
    config.metrics_listen = address_of(cluster, member, "", 2);
    config.etcd = &etcd;
    config.store = settings->store;
    config.master_key_file = cluster_path(cluster, MASTER_KEY);
    config.admin_token_file = cluster_path(cluster, ADMIN_TOKEN);
    config.egress = settings->egress;
    config.node_lease_ms = settings->node_lease_ms;
    return (config.tls = issue(cluster, member, CLUSTER_CA, PKI_SCHEDULER_NAME, error)) &&
           (etcd.tls = issue(cluster, member, ETCD_CA, "etcd-client", error)) &&
           write_text(member->config_path, yaml_format(&config), error);
}

static gboolean configure_node(const Cluster *cluster, const Member *member, const Settings *settings,
                               GError **error)
{
    Config__Node config = CONFIG__NODE__INIT;
    config.listen = address_of(cluster, member, "", 0);
    config.schedulers = addresses_of(cluster, ROLE_SCHEDULER, "", 1);
    config.n_schedulers = cluster->counts[ROLE_SCHEDULER];
    config.metrics_listen = address_of(cluster, member, "", 2);
    config.state_dir = member->state_dir;
    config.store = settings->store;
    config.egress = settings->egress;
    config.grace_ms = settings->grace_ms;
    config.tls = issue(cluster, member, CLUSTER_CA,
                       arena_printf(cluster->arena, "%s" PKI_NODE_SUFFIX, member->name), error);
    return config.tls && write_text(member->config_path, yaml_format(&config), error);
}

static gboolean give_to_user(const char *path, GError **error)
{
    const char *user = g_getenv("SUDO_UID"), *group = g_getenv("SUDO_GID");
    return !user || !group || lchown(path, strtoul(user, NULL, 10), strtoul(group, NULL, 10)) == 0 ||
           fail_errno(error, "give %s to the user who ran sudo", path);
}

static gboolean configure_client(const Cluster *cluster, GError **error)
{
    const char *path = cluster_path(cluster, CLIENT_CONFIG_FILE);
    return keys_write_client(cluster->folder, addresses_of(cluster, ROLE_SCHEDULER, "", 0),
                             cluster->counts[ROLE_SCHEDULER], error) &&
           give_to_user(cluster_path(cluster, CLIENT_CA), error) && give_to_user(path, error);
}

static gboolean try_store(Store *store, GError **error)
{
    g_autofree char *random = random_hex(8), *key = g_strconcat("trial-", random, NULL);
    return store_put(store, key, binary_from_string(""), error) && store_delete(store, key, error);
}

gboolean configure_recall_variables(const Cluster *cluster, GError **error)
{
    const char *path = cluster_path(cluster, STORE_VARIABLES);
    g_autoptr(GKeyFile) file = g_key_file_new();
    if (!path_exists(path))
        return TRUE;
    if (!g_key_file_load_from_file(file, path, 0, error))
        return fail_in(error, "%s: ", path);
    if (g_getenv("AWS_ACCESS_KEY_ID")) /* A token is good only with its own key. */
        g_key_file_remove_key(file, VARIABLES_GROUP, "AWS_SESSION_TOKEN", NULL);
    g_auto(GStrv) names = g_key_file_get_keys(file, VARIABLES_GROUP, NULL, NULL);
    for (char **name = names; name && *name; name++) {
        g_autofree char *value = g_key_file_get_string(file, VARIABLES_GROUP, *name, NULL);
        g_setenv(*name, value ? value : "", FALSE);
    }
    return TRUE;
}

static gboolean keep_variables(const Cluster *cluster, GError **error)
{
    g_autoptr(GKeyFile) file = g_key_file_new();
    g_auto(GStrv) names = g_listenv();
    for (char **name = names; *name; name++)
        if (store_is_variable(*name))
            g_key_file_set_string(file, VARIABLES_GROUP, *name, g_getenv(*name));
    return write_text(cluster_path(cluster, STORE_VARIABLES), g_key_file_to_data(file, NULL, NULL), error);
}

/* `config` is NULL for a new cluster. */
static gboolean settle_store(const Cluster *cluster, const Config__Scheduler *config, Settings *settings,
                             GError **error)
{
    g_autofree char *scheme = g_uri_parse_scheme(settings->store);
    g_autofree char *absolute =
        *settings->store && !scheme ? g_canonicalize_filename(settings->store, NULL) : NULL;
    if (absolute)
        settings->store = arena_strdup(cluster->arena, absolute);
    if (!config) {
        settings->store = *settings->store ? settings->store : cluster_path(cluster, "store");
        if (!scheme && !folder_make(settings->store, 0700, error))
            return FALSE;
        g_autoptr(Store) store = store_open(settings->store, error);
        return store && try_store(store, error);
    }
    if (*settings->store && !g_str_equal(settings->store, config->store))
        return fail(error, ERR_PRECONDITION,
                    "this cluster's store is %s; use another --dir for a new cluster", config->store);
    settings->store = config->store;
    return TRUE;
}

static gboolean configure_member(const Cluster *cluster, const Member *member, const Settings *settings,
                                 GError **error)
{
    if (member->role == ROLE_ETCD)
        return configure_etcd(cluster, member, error);
    return (member->role == ROLE_NODE ? configure_node : configure_scheduler)(cluster, member, settings,
                                                                              error);
}

/* A running member would go on with the old ranges, so a change is refused and not half made. */
static gboolean settle_egress(const Config__Scheduler *config, Settings *settings, GError **error)
{
    const Config__Egress *present = config->egress, *wanted = settings->egress;
    for (size_t i = 0; wanted && i < wanted->n_allow_private; i++) {
        gboolean found = FALSE;
        for (size_t k = 0; present && k < present->n_allow_private; k++)
            found |= g_str_equal(present->allow_private[k], wanted->allow_private[i]);
        if (!found)
            return fail(error, ERR_PRECONDITION,
                        "this cluster was made without --allow-private %s; add it to egress.allow_private in "
                        "each member's config.yaml and start that again, or use another --dir",
                        wanted->allow_private[i]);
    }
    settings->egress = config->egress;
    return TRUE;
}

gboolean configure(const Cluster *cluster, Settings settings, GError **error)
{
    /* The settings of a cluster are those that its first scheduler was given. */
    const char *path = cluster->members[cluster->counts[ROLE_ETCD]]->config_path;
    const Config__Scheduler *first = NULL;
    if (path_exists(path) &&
        !(first = yaml_read(cluster->arena, &config__scheduler__descriptor, path, error)))
        return FALSE;
    if (!settle_store(cluster, first, &settings, error) ||
        (first && !settle_egress(first, &settings, error)) || !keys_make(cluster->folder, NULL, error) ||
        (g_str_has_prefix(settings.store, "s3:") && !keep_variables(cluster, error)))
        return FALSE;
    for (size_t i = 0; i < cluster->n_members; i++)
        if (!path_exists(cluster->members[i]->config_path) &&
            !configure_member(cluster, cluster->members[i], &settings, error))
            return FALSE;
    return configure_client(cluster, error);
}
