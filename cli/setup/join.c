#include "cli/setup/join.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/setup/address.h"
#include "cli/setup/files.h"
#include "cli/shell/client.h"
#include "cli/shell/output.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/config/yaml.h"
#include "common/crypto/pki.h"
#include "torpor/config/v1/config.pb-c.h"

#define NODE_CONFIG_FILE "node.yaml"
#define NODE_KEYS_DIR "node"

gboolean join_make_token(Cli *cli, GError **error)
{
    Api__CreateJoinTokenRequest request = API__CREATE_JOIN_TOKEN_REQUEST__INIT;
    request.name = cli->operands[0];
    request.replace = cli_flag(cli, "replace");
    if (!name_check("node", request.name, error) || !cli_duration(cli, "ttl", &request.ttl_ms, error))
        return FALSE;
    if (*cli_option(cli, "ttl") && !request.ttl_ms)
        return fail(error, ERR_INVALID, "--ttl cannot be zero");
    const Api__JoinToken *made = client_call(cli, "CreateJoinToken", &request, error);
    if (made)
        output_result(cli,
                      json_pack("{ss ss so}", "name", made->name, "token", made->token, "expires",
                                json_time(made->expire_time_us)),
                      made->token);
    return made != NULL;
}

static const Api__Invitation *decode_token(const char *token, Arena *arena)
{
    if (!g_str_has_prefix(token, PKI_JOIN_TOKEN_PREFIX))
        return NULL;
    gsize size = 0;
    g_autofree guchar *data = g_base64_decode(token + strlen(PKI_JOIN_TOKEN_PREFIX), &size);
    g_autoptr(GError) ignored = NULL;
    const Api__Invitation *invitation =
        message_decode(arena, &api__invitation__descriptor, data, size, &ignored);
    g_auto(Certificate) authority = { 0 };
    return invitation && invitation->n_endpoints && name_check("node", invitation->name, &ignored) &&
                   certificate_parse(&authority, invitation->authority, &ignored)
               ? invitation
               : NULL;
}

static const Api__Invitation *read_token(const Cli *cli, GError **error)
{
    gboolean is_operand = cli->operand_count && !g_str_equal(cli->operands[0], "-");
    if (!is_operand && isatty(STDIN_FILENO))
        output_notice("paste the token, and then press Enter and Ctrl-D");
    g_autofree char *token =
        is_operand ? g_strdup(cli->operands[0]) : fd_read_text(STDIN_FILENO, "stdin", error);
    const Api__Invitation *invitation = token ? decode_token(token, cli->arena) : NULL;
    if (token && !invitation)
        error_set(error, ERR_INVALID, "that is not a whole join token; `torpor node token NAME` prints one");
    return invitation;
}

/* A host's disks belong to one node of one cluster, so a host cannot join again as another node. */
static gboolean check_same_node(const Config__Tls *tls, const Api__Invitation *invitation, GError **error)
{
    g_autofree char *authorities = file_read_text(tls->ca_file, error);
    if (!authorities)
        return FALSE;
    g_autoptr(GError) ignored = NULL;
    if (!pki_verify(invitation->authority, authorities, &ignored))
        return fail(error, ERR_EXISTS, "this host is a node of another cluster");
    g_autofree char *pem = file_read_text(tls->cert_file, &ignored);
    g_auto(Certificate) own = { 0 };
    g_autofree char *name = pem && certificate_parse(&own, pem, &ignored) ? pki_node_name(own.name) : NULL;
    return !name || g_str_equal(name, invitation->name) ||
           fail(error, ERR_EXISTS, "this host is node %s, and the token is for %s", name, invitation->name);
}

static Config__Node *read_config(const Cli *cli, const char *path, const Api__Invitation *invitation,
                                 GError **error)
{
    Config__Node *config = yaml_read(cli->arena, &config__node__descriptor, path, error);
    if (!config || (yaml_require(config, "tls.ca_file tls.cert_file tls.key_file", error) &&
                    check_same_node(config->tls, invitation, error)))
        return config;
    g_prefix_error(error, "%s exists, and is never overwritten: ", path);
    return NULL;
}

static Config__Node *draft_config(const Cli *cli, const char *folder, GError **error)
{
    Arena *arena = cli->arena;
    Config__Node *config = message_new(arena, &config__node__descriptor);
    const char *keys = arena_printf(arena, "%s/" NODE_KEYS_DIR, folder),
               *address = cli_option(cli, "address");
    const char *state_dir = path_option(cli, "state-dir", SYSTEM_STATE_DIR, error);
    config->pool = cli_option(cli, "pool");
    if (!state_dir || (*config->pool && !name_check("pool", config->pool, error)) ||
        (*address && !(host_check(address, error) || fail_in(error, "--address: "))) ||
        !folder_make(folder, 0755, error) || !folder_make(keys, 0700, error))
        return NULL;
    config->state_dir = arena_printf(arena, "%s/node", state_dir);
    config->tls = message_new(arena, &config__tls__descriptor);
    config->tls->ca_file = arena_printf(arena, "%s/ca.crt", keys);
    config->tls->cert_file = arena_printf(arena, "%s/node.crt", keys);
    config->tls->key_file = arena_printf(arena, "%s/node.key", keys);
    return config;
}

static gboolean write_config(const Cli *cli, const char *path, Config__Node *config,
                             const Api__JoinNodeResponse *joined, GError **error)
{
    const char *host = *cli_option(cli, "address") ? cli_option(cli, "address") : joined->caller_address;
    config->listen = host_listen(cli->arena, host, PORT_NODE);
    config->advertise = g_hostname_is_ip_address(host) ? "" : host_endpoint(cli->arena, host, PORT_NODE);
    config->metrics_listen = host_metrics_listen(cli->arena, host, PORT_NODE_METRICS);
    config->schedulers = joined->schedulers;
    config->n_schedulers = joined->n_schedulers;
    config->store = joined->store;
    return write_text(path, yaml_format(config), error);
}

/* Exchanges the join token for a certificate. The token's secret goes only to a server that the token's
 * authority has certified as a scheduler. */
static const Api__JoinNodeResponse *redeem(Cli *cli, const Api__Invitation *invitation, const char *key_file,
                                           GError **error)
{
    g_autofree char *public_key = pki_obtain_key(key_file, error);
    if (!public_key)
        return NULL;
    Api__JoinNodeRequest request = API__JOIN_NODE_REQUEST__INIT;
    request.name = invitation->name;
    request.secret = invitation->secret;
    request.public_key = public_key;
    RpcTls tls = { .ca = invitation->authority };
    cli->channel = rpc_channel_new(&(RpcChannelOptions){ .service = &api__torpor__descriptor,
                                                         .endpoints = invitation->endpoints,
                                                         .endpoint_count = invitation->n_endpoints,
                                                         .tls = &tls,
                                                         .server_name = PKI_SCHEDULER_NAME });
    return client_call(cli, "JoinNode", &request, error);
}

/* The new key is renamed into place last. If the command is interrupted before that, running it again
 * reuses the draft key, for which the token is still valid. */
gboolean join_node(Cli *cli, GError **error)
{
    umask(022);
    const char *folder = path_option(cli, "dir", SYSTEM_CONFIG_DIR, error);
    const Api__Invitation *invitation = folder ? read_token(cli, error) : NULL;
    if (!invitation)
        return FALSE;
    const char *path = arena_printf(cli->arena, "%s/" NODE_CONFIG_FILE, folder);
    gboolean is_new = !path_exists(path);
    Config__Node *config =
        is_new ? draft_config(cli, folder, error) : read_config(cli, path, invitation, error);
    if (!config)
        return FALSE;
    const Config__Tls *tls = config->tls;
    const char *draft = arena_printf(cli->arena, "%s.draft", tls->key_file);
    const Api__JoinNodeResponse *joined = redeem(cli, invitation, draft, error);
    if (!joined || !write_text(tls->cert_file, g_strdup(joined->certificate), error) ||
        (is_new && !(write_text(tls->ca_file, g_strdup(invitation->authority), error) &&
                     write_config(cli, path, config, joined, error))))
        return FALSE;
    if (rename(draft, tls->key_file) < 0)
        return fail_errno(error, "rename %s", draft);
    if (!path_sync(arena_take(cli->arena, g_path_get_dirname(draft)), error))
        return FALSE;
    output_result(
        cli, json_pack("{ss ss ss}", "name", invitation->name, "config", path, "listen", config->listen),
        arena_printf(
            cli->arena,
            is_new ? "This host is node %s, with the config %s. Then:\n  systemctl enable --now torpor-node"
                   : "Node %s has a new key, and %s is unchanged. Then:\n  systemctl restart torpor-node",
            invitation->name, path));
    return TRUE;
}
