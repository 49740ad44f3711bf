#include "cli/setup/control.h"

#include <sys/stat.h>

#include "cli/setup/address.h"
#include "cli/setup/etcd.h"
#include "cli/setup/files.h"
#include "cli/setup/keys.h"
#include "common/base/file.h"
#include "common/config/yaml.h"
#include "common/crypto/pki.h"

#define ETCD_HEARTBEAT_MS 100

typedef struct {
    const ControlPlane *plane;
    Arena *arena;
    const char *host, *out;
} Draft;

/* out_path() is where a file is written now, and final_path() is where its host will have it. */
static char *out_path(const Draft *draft, const char *name)
{
    return arena_printf(draft->arena, "%s/%s", draft->out, name);
}

static char *final_path(const Draft *draft, const char *name)
{
    return arena_printf(draft->arena, "%s/%s", draft->plane->folder, name);
}

static char **endpoints_of(const ControlPlane *plane, const char *scheme, int port)
{
    char **endpoints = arena_array(plane->arena, char *, plane->n_hosts);
    for (size_t i = 0; i < plane->n_hosts; i++)
        endpoints[i] =
            arena_printf(plane->arena, "%s%s", scheme, host_endpoint(plane->arena, plane->hosts[i], port));
    return endpoints;
}

char *control_peer_url(Arena *arena, const char *host)
{
    return arena_printf(arena, "https://%s", host_endpoint(arena, host, PORT_ETCD_PEERS));
}

static Config__Tls *issue(const Draft *draft, const char *authority, const char *name, const char *alt_names,
                          GError **error)
{
    Config__Tls *tls = keys_issue(final_path(draft, authority), out_path(draft, KEYS_DIR), name, alt_names,
                                  draft->arena, error);
    if (tls) {
        tls->cert_file = final_path(draft, tls->cert_file + strlen(draft->out) + 1);
        tls->key_file = final_path(draft, tls->key_file + strlen(draft->out) + 1);
    }
    return tls;
}

static gboolean copy_keys(const Draft *draft, GError **error)
{
    static const char *const names[] = { CLUSTER_CA ".crt", CLUSTER_CA ".key", ETCD_CA ".crt",
                                         ETCD_CA ".key",    ADMIN_TOKEN,       MASTER_KEY };
    if (!folder_make(out_path(draft, KEYS_DIR), 0700, error))
        return FALSE;
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        if (!copy_file(final_path(draft, names[i]), out_path(draft, names[i]), error))
            return FALSE;
    return TRUE;
}

static gboolean write_etcd(const Draft *draft, GError **error)
{
    const ControlPlane *plane = draft->plane;
    Arena *arena = draft->arena;
    char *members = "";
    for (size_t i = 0; i < plane->n_hosts; i++)
        members = arena_printf(arena, "%s%s%s=%s", members, i ? "," : "", plane->hosts[i],
                               control_peer_url(arena, plane->hosts[i]));
    EtcdMember member = {
        .name = draft->host,
        .data_dir = arena_printf(arena, "%s/etcd", plane->state_dir),
        .client_url = arena_printf(arena, "https://%s", host_endpoint(arena, draft->host, PORT_ETCD)),
        .listen_client_url = arena_printf(arena, "https://%s", host_listen(arena, draft->host, PORT_ETCD)),
        .peer_url = control_peer_url(arena, draft->host),
        .listen_peer_url =
            arena_printf(arena, "https://%s", host_listen(arena, draft->host, PORT_ETCD_PEERS)),
        .members = members,
        .is_added = plane->is_running,
        .heartbeat_ms = ETCD_HEARTBEAT_MS,
        /* etcd's JSON gateway connects to it on loopback, and so do its peers if they share the machine. */
        .tls = issue(draft, ETCD_CA, "etcd",
                     arena_printf(arena, "%s,IP:127.0.0.1", host_alt_name(arena, draft->host)), error),
    };
    return member.tls && write_text(out_path(draft, ETCD_CONFIG_FILE), etcd_format_config(&member), error);
}

static gboolean write_scheduler(const Draft *draft, GError **error)
{
    const ControlPlane *plane = draft->plane;
    Arena *arena = draft->arena;
    Config__Scheduler *config = message_clone(arena, plane->settings);
    config->name = (char *)draft->host;
    config->listen = host_listen(arena, *plane->client_names ? "0.0.0.0" : draft->host, PORT_API);
    config->uplink_listen = host_listen(arena, draft->host, PORT_UPLINK);
    config->metrics_listen = host_metrics_listen(arena, draft->host, PORT_SCHEDULER_METRICS);
    if (*config->peer_listen && strchr(config->peer_listen, ':'))
        config->peer_listen = host_listen(
            arena, draft->host, (int)g_ascii_strtoull(strrchr(config->peer_listen, ':') + 1, NULL, 10));
    config->master_key_file = final_path(draft, MASTER_KEY);
    config->admin_token_file = final_path(draft, ADMIN_TOKEN);
    config->etcd = message_new(arena, &config__etcd__descriptor);
    config->etcd->endpoints = endpoints_of(plane, "https://", PORT_ETCD);
    if (!config->authority)
        config->authority = message_new(arena, &config__authority__descriptor);
    config->authority->key_file = final_path(draft, CLUSTER_CA ".key");
    config->authority->endpoints = endpoints_of(plane, "", PORT_API);
    config->authority->uplinks = endpoints_of(plane, "", PORT_UPLINK);
    config->etcd->n_endpoints = config->authority->n_endpoints = config->authority->n_uplinks =
        plane->n_hosts;

    const char *own = host_alt_name(arena, draft->host), *all = own;
    for (char *const *name = plane->client_names; *name; name++)
        all = arena_printf(arena, "%s,%s", all, host_alt_name(arena, *name));
    return (config->tls = issue(draft, CLUSTER_CA, PKI_SCHEDULER_NAME, all, error)) &&
           (config->etcd->tls = issue(draft, ETCD_CA, "etcd-client", own, error)) &&
           write_text(out_path(draft, SCHEDULER_CONFIG_FILE), yaml_format(config), error);
}

/* Lets the daemons read their files. No daemon needs the key of etcd's authority, so that stays private. */
static gboolean share(const Draft *draft, GError **error)
{
    g_auto(GStrv) names = folder_list(out_path(draft, KEYS_DIR), error);
    for (char **name = names; name && *name; name++) {
        const char *path = arena_printf(draft->arena, KEYS_DIR "/%s", *name);
        if (!g_str_equal(path, ETCD_CA ".key") && !share_with_daemons(out_path(draft, path), error))
            return FALSE;
    }
    return names && share_with_daemons(out_path(draft, KEYS_DIR), error) &&
           share_with_daemons(out_path(draft, ETCD_CONFIG_FILE), error) &&
           share_with_daemons(out_path(draft, SCHEDULER_CONFIG_FILE), error);
}

gboolean control_write(const ControlPlane *plane, const char *host, const char *out, GError **error)
{
    Draft draft = { .plane = plane, .arena = plane->arena, .host = host, .out = out };
    if (!g_str_equal(out, plane->folder))
        return folder_make(out, 0755, error) && copy_keys(&draft, error) && write_etcd(&draft, error) &&
               write_scheduler(&draft, error) && share(&draft, error);
    const char *ca = out_path(&draft, CLIENT_CA);
    return write_etcd(&draft, error) && write_scheduler(&draft, error) && share(&draft, error) &&
           keys_write_client(out, endpoints_of(plane, "", PORT_API), plane->n_hosts, error) &&
           (chmod(ca, 0644) == 0 || fail_errno(error, "make %s public", ca));
}
