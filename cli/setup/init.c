#include "cli/setup/init.h"

#include <sys/stat.h>

#include "cli/setup/address.h"
#include "cli/setup/control.h"
#include "cli/setup/files.h"
#include "cli/setup/keys.h"
#include "cli/shell/client.h"
#include "cli/shell/output.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/config/yaml.h"
#include "common/crypto/keyring.h"

#define LIMIT_HOSTS 7
#define HOSTS_DIR "hosts"

static gboolean add_host(ControlPlane *plane, char *host, GError **error)
{
    for (size_t i = 0; i < plane->n_hosts; i++)
        if (g_str_equal(plane->hosts[i], host))
            return fail(error, ERR_EXISTS, "the cluster has the host %s already", host);
    if (plane->n_hosts == LIMIT_HOSTS)
        return fail(error, ERR_INVALID, "a cluster has at most %d control hosts", LIMIT_HOSTS);
    message_append(plane->arena, plane, hosts, host);
    return host_check(host, error);
}

static gboolean read_plane(const Cli *cli, ControlPlane *plane, GError **error)
{
    umask(022);
    plane->arena = cli->arena;
    plane->client_names = cli_options(cli, "client-address");
    for (char *const *name = plane->client_names; *name; name++)
        if (!host_check(*name, error))
            return fail_in(error, "--client-address: ");
    return (plane->folder = path_option(cli, "dir", SYSTEM_CONFIG_DIR, error)) &&
           (plane->state_dir = path_option(cli, "state-dir", SYSTEM_STATE_DIR, error));
}

static char *folder_for(const ControlPlane *plane, const char *host)
{
    return arena_printf(plane->arena, "%s/" HOSTS_DIR "/%s", plane->folder, host);
}

static gboolean check_absent(const char *path, GError **error)
{
    return !path_exists(path) ||
           fail(error, ERR_EXISTS, "%s exists, and is never overwritten; use another --dir, or move it away",
                path);
}

static gboolean check_unused(const ControlPlane *plane, GError **error)
{
    static const char *const names[] = { KEYS_DIR,         SCHEDULER_CONFIG_FILE,
                                         ETCD_CONFIG_FILE, CLIENT_CONFIG_FILE,
                                         CLIENT_CA,        HOSTS_DIR };
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        if (!check_absent(arena_printf(plane->arena, "%s/%s", plane->folder, names[i]), error))
            return FALSE;
    return TRUE;
}

static gboolean choose_store(const Cli *cli, const ControlPlane *plane, Config__Scheduler *settings,
                             GError **error)
{
    char *given = cli_option(cli, "store");
    g_autofree char *scheme = g_uri_parse_scheme(given);
    if (!*given && plane->n_hosts > 1)
        return fail(error, ERR_INVALID, "several hosts need a --store that all of them reach");
    if (!scheme)
        return (settings->store = path_option(
                    cli, "store", arena_printf(cli->arena, "%s/store", plane->state_dir), error)) != NULL;
    settings->store = given;
    return (g_str_has_prefix(given, "s3://") && g_ascii_isalnum(given[strlen("s3://")]) &&
            g_str_is_ascii(given)) ||
           fail(error, ERR_INVALID, "--store must be s3://BUCKET/PREFIX, or a folder");
}

static gboolean read_settings(const Cli *cli, ControlPlane *plane, Config__Scheduler *settings,
                              GError **error)
{
    for (char *const *host = cli_options(cli, "address"); *host; host++)
        if (!add_host(plane, *host, error))
            return fail_in(error, "--address: ");
    if (!plane->n_hosts)
        message_append(plane->arena, plane, hosts, "127.0.0.1");
    settings->region = cli_option(cli, "region");
    g_auto(Keyring) ring = { 0 };
    if (*cli_option(cli, "restore")) {
        settings->hold_deletions = TRUE;
        if (!keyring_load(&ring, cli_option(cli, "restore"), error))
            return fail_in(error, "--restore: ");
    }
    return (!*settings->region || name_check("region", settings->region, error)) &&
           choose_store(cli, plane, settings, error);
}

static gboolean write_for_other(const ControlPlane *plane, const char *host, GError **error)
{
    return folder_make(arena_printf(plane->arena, "%s/" HOSTS_DIR, plane->folder), 0700, error) &&
           control_write(plane, host, folder_for(plane, host), error);
}

static const char *how_to_copy(const ControlPlane *plane, const char *host)
{
    return arena_printf(plane->arena, "Move what is in %s to %s on that host, with its owners and modes.\n",
                        folder_for(plane, host), plane->folder);
}

gboolean cluster_init(Cli *cli, GError **error)
{
    Config__Scheduler settings = CONFIG__SCHEDULER__INIT;
    ControlPlane plane = { .settings = &settings };
    const char *restored = *cli_option(cli, "restore") ? cli_option(cli, "restore") : NULL;
    if (!read_plane(cli, &plane, error) || !read_settings(cli, &plane, &settings, error) ||
        !check_unused(&plane, error) || !folder_make(plane.folder, 0755, error) ||
        (*settings.store == '/' && !make_daemon_folder(settings.store, error)) ||
        (!restored && !make_daemon_folder(arena_printf(cli->arena, "%s/etcd", plane.state_dir), error)) ||
        !keys_make(plane.folder, restored, error) ||
        !control_write(&plane, plane.hosts[0], plane.folder, error))
        return FALSE;
    const char *text = arena_printf(cli->arena,
                                    "The cluster's keys and configs are in %s. Back up " MASTER_KEY
                                    ": without it, nothing stored can be read.\n",
                                    plane.folder);
    for (size_t i = 1; i < plane.n_hosts; i++) {
        if (!write_for_other(&plane, plane.hosts[i], error))
            return FALSE;
        text = arena_printf(cli->arena, "%s%s", text, how_to_copy(&plane, plane.hosts[i]));
    }
    output_result(cli,
                  json_pack("{ss ss so}", "dir", plane.folder, "store", settings.store, "hosts",
                            json_texts(plane.hosts, plane.n_hosts)),
                  arena_printf(cli->arena,
                               "%s%s\n  systemctl enable --now torpor-etcd torpor-scheduler\n"
                               "  torpor node token NAME | torpor node join    # the second on the node\n"
                               "  systemctl enable --now torpor-node",
                               text, restored ? "Restore etcd's snapshot, and then:" : "Then:"));
    return TRUE;
}

/* Reads the hosts and settings of a running cluster. The hosts are taken from etcd's endpoints. */
static gboolean read_running(ControlPlane *plane, GError **error)
{
    const char *path = arena_printf(plane->arena, "%s/" SCHEDULER_CONFIG_FILE, plane->folder);
    const Config__Scheduler *config = plane->settings =
        yaml_read(plane->arena, &config__scheduler__descriptor, path, error);
    if (!config || !(yaml_require(config, "etcd.endpoints", error) || fail_in(error, "%s: ", path)))
        return FALSE;
    for (size_t i = 0; i < config->etcd->n_endpoints; i++) {
        char *host = NULL;
        if (!g_uri_split_network(config->etcd->endpoints[i], 0, NULL, &host, NULL, error) ||
            !add_host(plane, arena_take(plane->arena, host), error))
            return fail_in(error, "%s: etcd.endpoints: ", path);
    }
    return TRUE;
}

gboolean cluster_add(Cli *cli, GError **error)
{
    Arena *arena = cli->arena;
    char *host = cli->operands[0];
    ControlPlane plane = { .is_running = TRUE };
    if (!read_plane(cli, &plane, error) || !read_running(&plane, error) || !add_host(&plane, host, error) ||
        !check_absent(folder_for(&plane, host), error) || !write_for_other(&plane, host, error))
        return FALSE;
    const char *peer_url = control_peer_url(arena, host);
    output_result(
        cli, json_pack("{ss ss ss}", "host", host, "dir", folder_for(&plane, host), "peer_url", peer_url),
        arena_printf(arena,
                     "%sThen tell etcd, and start torpor-etcd and torpor-scheduler there at once:\n"
                     "  etcdctl member add %s --peer-urls %s\n"
                     "Its " SCHEDULER_CONFIG_FILE
                     " has the new lists for every other scheduler's `etcd.endpoints` and `authority`.\n"
                     "Add %s to each node's `schedulers`, and %s to each client's `endpoints`.",
                     how_to_copy(&plane, host), host, peer_url, host_endpoint(arena, host, PORT_UPLINK),
                     host_endpoint(arena, host, PORT_API)));
    return TRUE;
}
