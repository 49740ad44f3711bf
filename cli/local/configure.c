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

static Config__Tls *issue(const LocalRegion *region, const LocalMember *member, const char *authority,
                          const char *name, GError **error)
{
    return keys_issue(local_region_path(region, authority), member->folder, name, ON_LOOPBACK,
                      region->cluster->arena, error);
}

static char *address_of(const LocalRegion *region, const LocalMember *member, const char *scheme, int port)
{
    return arena_printf(region->cluster->arena, "%s127.0.0.1:%u", scheme, member->ports[port]);
}

/* Returns one address for each member of the role. */
static char **addresses_of(const LocalRegion *region, MemberRole role, const char *scheme, int port)
{
    char **addresses = arena_array(region->cluster->arena, char *, region->counts[role]), **next = addresses;
    for (size_t i = 0; i < region->n_members; i++)
        if (region->members[i]->role == role)
            *next++ = address_of(region, region->members[i], scheme, port);
    return addresses;
}

static gboolean configure_etcd(const LocalRegion *region, const LocalMember *member, GError **error)
{
    const Config__Tls *tls = issue(region, member, ETCD_CA, "etcd", error);
    if (!tls)
        return FALSE;
    g_autoptr(GString) peers = g_string_new(NULL);
    for (size_t i = 0; i < region->counts[ROLE_ETCD]; i++)
        g_string_append_printf(peers, "%s%s=%s", i ? "," : "", region->members[i]->name,
                               address_of(region, region->members[i], "https://", 1));
    EtcdMember etcd = {
        .name = member->name, .data_dir = member->state_dir, .members = peers->str, .tls = tls
    };
    etcd.client_url = etcd.listen_client_url = address_of(region, member, "https://", 0);
    etcd.peer_url = etcd.listen_peer_url = address_of(region, member, "https://", 1);
    /* A single member cannot lose an election, so a short timeout is safe and makes it start sooner. */
    etcd.heartbeat_ms = region->counts[ROLE_ETCD] == 1 ? 10 : 100;
    return write_text(member->config_path, etcd_format_config(&etcd), error);
}

static void add_peers(const LocalRegion *region, const LocalMember *member, Config__Scheduler *config)
{
    const LocalCluster *cluster = region->cluster;
    config->region = region->name;
    for (size_t i = 0; i < cluster->n_regions; i++) {
        const LocalRegion *other = cluster->regions[i];
        if (other == region)
            continue;
        Config__Peer *peer = message_new(cluster->arena, &config__peer__descriptor);
        peer->name = other->name;
        peer->endpoints = addresses_of(other, ROLE_SCHEDULER, "", 3);
        peer->n_endpoints = other->counts[ROLE_SCHEDULER];
        peer->ca_file = local_region_path(other, CLUSTER_CA ".crt");
        message_append(cluster->arena, config, peers, peer);
        config->peer_listen = address_of(region, member, "", 3);
    }
}

static gboolean configure_scheduler(const LocalRegion *region, const LocalMember *member,
                                    const Settings *settings, GError **error)
{
    Config__Etcd etcd = CONFIG__ETCD__INIT;
    etcd.endpoints = addresses_of(region, ROLE_ETCD, "https://", 0);
    etcd.n_endpoints = region->counts[ROLE_ETCD];
    Config__Authority authority = CONFIG__AUTHORITY__INIT;
    authority.key_file = local_region_path(region, CLUSTER_CA ".key");
    authority.endpoints = addresses_of(region, ROLE_SCHEDULER, "", 0);
    authority.uplinks = addresses_of(region, ROLE_SCHEDULER, "", 1);
    authority.n_endpoints = authority.n_uplinks = region->counts[ROLE_SCHEDULER];
    Config__Scheduler config = CONFIG__SCHEDULER__INIT;
    config.authority = &authority;
    config.name = member->name;
    config.listen = address_of(region, member, "", 0);
    config.uplink_listen = address_of(region, member, "", 1);
    config.metrics_listen = address_of(region, member, "", 2);
    config.etcd = &etcd;
    config.store = settings->store;
    config.master_key_file = local_region_path(region, MASTER_KEY);
    config.admin_token_file = local_region_path(region, ADMIN_TOKEN);
    config.egress = settings->egress;
    config.node_lease_ms = settings->node_lease_ms;
    add_peers(region, member, &config);
    return (config.tls = issue(region, member, CLUSTER_CA, PKI_SCHEDULER_NAME, error)) &&
           (etcd.tls = issue(region, member, ETCD_CA, "etcd-client", error)) &&
           write_text(member->config_path, yaml_format(&config), error);
}

static gboolean configure_node(const LocalRegion *region, const LocalMember *member, const Settings *settings,
                               GError **error)
{
    Config__Node config = CONFIG__NODE__INIT;
    config.listen = address_of(region, member, "", 0);
    config.schedulers = addresses_of(region, ROLE_SCHEDULER, "", 1);
    config.n_schedulers = region->counts[ROLE_SCHEDULER];
    config.metrics_listen = address_of(region, member, "", 2);
    config.state_dir = member->state_dir;
    config.store = settings->store;
    config.egress = settings->egress;
    config.grace_ms = settings->grace_ms;
    config.tls = issue(region, member, CLUSTER_CA,
                       arena_printf(region->cluster->arena, "%s" PKI_NODE_SUFFIX, member->name), error);
    return config.tls && write_text(member->config_path, yaml_format(&config), error);
}

static gboolean give_to_user(const char *path, GError **error)
{
    const char *user = g_getenv("SUDO_UID"), *group = g_getenv("SUDO_GID");
    return !user || !group || lchown(path, strtoul(user, NULL, 10), strtoul(group, NULL, 10)) == 0 ||
           fail_errno(error, "give %s to the user who ran sudo", path);
}

static gboolean give_client_to_user(const char *folder, Arena *arena, GError **error)
{
    return give_to_user(arena_printf(arena, "%s/" CLIENT_CA, folder), error) &&
           give_to_user(arena_printf(arena, "%s/" CLIENT_CONFIG_FILE, folder), error);
}

/* Writes a client config that lists the schedulers of all regions, so the CLI calls the first region that
 * is up. */
static gboolean configure_shared_client(const LocalCluster *cluster, GError **error)
{
    const char *path = cluster_path(cluster, CLIENT_CONFIG_FILE);
    g_autoptr(GString) authorities = g_string_new(NULL);
    g_autofree char *token = file_read_text(local_region_path(cluster->regions[0], ADMIN_TOKEN), error);
    Config__Client config = CONFIG__CLIENT__INIT;
    config.ca_file = cluster_path(cluster, CLIENT_CA);
    config.token = token;
    for (size_t i = 0; token && i < cluster->n_regions; i++) {
        const LocalRegion *region = cluster->regions[i];
        g_autofree char *authority = file_read_text(local_region_path(region, CLIENT_CA), error);
        if (!authority)
            return FALSE;
        g_string_append_printf(authorities, "%s\n", authority);
        char **addresses = addresses_of(region, ROLE_SCHEDULER, "", 0);
        for (size_t k = 0; k < region->counts[ROLE_SCHEDULER]; k++)
            message_append(cluster->arena, &config, endpoints, addresses[k]);
    }
    return token && write_text(config.ca_file, g_strdup(authorities->str), error) &&
           (path_exists(path) || write_text(path, yaml_format(&config), error)) &&
           give_client_to_user(cluster->folder, cluster->arena, error);
}

static gboolean try_store(Store *store, GError **error)
{
    g_autofree char *random = random_hex(8), *key = g_strconcat("trial-", random, NULL);
    return store_put(store, key, binary_from_string(""), error) && store_delete(store, key, error);
}

gboolean cluster_load_store_variables(const LocalCluster *cluster, GError **error)
{
    const char *path = local_region_path(cluster->regions[0], STORE_VARIABLES);
    g_autoptr(GKeyFile) file = g_key_file_new();
    if (!path_exists(path))
        return TRUE;
    if (!g_key_file_load_from_file(file, path, 0, error))
        return fail_in(error, "%s: ", path);
    /* A saved session token is valid only with the saved key. */
    if (g_getenv("AWS_ACCESS_KEY_ID"))
        g_key_file_remove_key(file, VARIABLES_GROUP, "AWS_SESSION_TOKEN", NULL);
    g_auto(GStrv) names = g_key_file_get_keys(file, VARIABLES_GROUP, NULL, NULL);
    for (char **name = names; name && *name; name++) {
        g_autofree char *value = g_key_file_get_string(file, VARIABLES_GROUP, *name, NULL);
        g_setenv(*name, value ? value : "", FALSE);
    }
    return TRUE;
}

static gboolean save_store_variables(const LocalCluster *cluster, GError **error)
{
    g_autoptr(GKeyFile) file = g_key_file_new();
    g_auto(GStrv) names = g_listenv();
    for (char **name = names; *name; name++)
        if (store_is_variable(*name))
            g_key_file_set_string(file, VARIABLES_GROUP, *name, g_getenv(*name));
    return write_text(local_region_path(cluster->regions[0], STORE_VARIABLES),
                      g_key_file_to_data(file, NULL, NULL), error);
}

/* Sets settings->store to the region's own part of the store. `config` is the region's existing config, or
 * NULL for a new cluster. */
static gboolean resolve_store(const LocalRegion *region, const Config__Scheduler *config, Settings *settings,
                              GError **error)
{
    Arena *arena = region->cluster->arena;
    if (*settings->store && *region->name)
        settings->store = arena_take(arena, g_build_path("/", settings->store, region->name, NULL));
    g_autofree char *scheme = g_uri_parse_scheme(settings->store);
    g_autofree char *absolute =
        *settings->store && !scheme ? g_canonicalize_filename(settings->store, NULL) : NULL;
    if (absolute)
        settings->store = arena_strdup(arena, absolute);
    if (!config) {
        settings->store = *settings->store ? settings->store : local_region_path(region, "store");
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

static gboolean configure_member(const LocalRegion *region, const LocalMember *member,
                                 const Settings *settings, GError **error)
{
    if (member->role == ROLE_ETCD)
        return configure_etcd(region, member, error);
    return (member->role == ROLE_NODE ? configure_node : configure_scheduler)(region, member, settings,
                                                                              error);
}

/* A running member would keep its old ranges, so a change is refused rather than half applied. */
static gboolean resolve_egress(const Config__Scheduler *config, Settings *settings, GError **error)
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

/* All regions get the admin token of the first region. */
static gboolean make_keys(const LocalRegion *region, GError **error)
{
    const LocalRegion *first = region->cluster->regions[0];
    return keys_make(region->folder, NULL, error) &&
           (region == first || path_exists(local_region_path(region, CLIENT_CONFIG_FILE)) ||
            copy_file(local_region_path(first, ADMIN_TOKEN), local_region_path(region, ADMIN_TOKEN), error));
}

static gboolean configure_region(const LocalRegion *region, Settings settings, GError **error)
{
    /* The settings of a region are those that its first scheduler was given. */
    Arena *arena = region->cluster->arena;
    const char *path = region->members[region->counts[ROLE_ETCD]]->config_path;
    const Config__Scheduler *first = NULL;
    if ((path_exists(path) && !(first = yaml_read(arena, &config__scheduler__descriptor, path, error))) ||
        !folder_make(region->folder, 0755, error))
        return FALSE;
    if (!resolve_store(region, first, &settings, error) ||
        (first && !resolve_egress(first, &settings, error)) || !make_keys(region, error) ||
        (g_str_has_prefix(settings.store, "s3:") && !save_store_variables(region->cluster, error)))
        return FALSE;
    for (size_t i = 0; i < region->n_members; i++)
        if (!path_exists(region->members[i]->config_path) &&
            !configure_member(region, region->members[i], &settings, error))
            return FALSE;
    return keys_write_client(region->folder, addresses_of(region, ROLE_SCHEDULER, "", 0),
                             region->counts[ROLE_SCHEDULER], error) &&
           give_client_to_user(region->folder, arena, error);
}

gboolean cluster_configure(const LocalCluster *cluster, Settings settings, GError **error)
{
    for (size_t i = 0; i < cluster->n_regions; i++)
        if (!configure_region(cluster->regions[i], settings, error))
            return FALSE;
    return !*cluster->regions[0]->name || configure_shared_client(cluster, error);
}
