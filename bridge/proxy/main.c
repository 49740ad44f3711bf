#include <unistd.h>

#include "bridge/net/resolver.h"
#include "bridge/net/tls.h"
#include "bridge/proxy/control.h"
#include "bridge/proxy/privileges.h"
#include "bridge/sandboxes/allowed_addresses.h"
#include "common/base/file.h"
#include "common/config/yaml.h"
#include "common/loop/daemon.h"
#include "common/loop/socket.h"

static char *config_digest;
static gboolean only_check;

static gboolean start(const char *config_path, GError **error)
{
    static Bridge bridge;
    static Arena *arena;
    arena = arena_new();
    const Config__Node *config = yaml_read(arena, &config__node__descriptor, config_path, error);
    if (!config || !egress_policy_init(&bridge.reach, config->egress, arena, error))
        return FALSE;
    bridge.descriptor_limit = sysconf(_SC_OPEN_MAX);
    const char *authority = arena_printf(arena, "%s/" BRIDGE_AUTHORITY, config->state_dir);
    if (!(bridge.tls = tls_new(authority, config->egress ? config->egress->ca_file : "", error)) ||
        !(bridge.allowed = allowed_map_open(config->state_dir, error)))
        return FALSE;
    int listener = only_check ? 0 : socket_listen(config->state_dir, BRIDGE_SOCKET, SOCK_SEQPACKET, error);
    if (listener < 0 || !privileges_drop(error) ||
        !resolver_init(config->resolv_conf_file, config->hosts_file, error))
        return FALSE;
    if (only_check)
        loop_exit(EXIT_SUCCESS);
    return control_start(&bridge, listener, config_digest ? config_digest : "", error);
}

int main(int argc, char **argv)
{
    const GOptionEntry options[] = {
        { .long_name = "stamp",
          .short_name = 0,
          .flags = 0,
          .arg = G_OPTION_ARG_STRING,
          .arg_data = &config_digest,
          .description = "A digest of the config, which a restarted agent compares with its own",
          .arg_description = "TEXT" },
        { .long_name = "check",
          .short_name = 0,
          .flags = 0,
          .arg = G_OPTION_ARG_NONE,
          .arg_data = &only_check,
          .description = "Check that the bridge can start, and exit" },
        { NULL },
    };
    daemon_main(argc, argv, "Connects the sandboxes of one host to the network. torpor-node starts it.",
                options, start);
}
