#include <sys/stat.h>

#include "common/base/file.h"
#include "common/crypto/crypto.h"
#include "common/loop/process.h"
#include "ebpf/loader/pins.h"
#include "nodeagent/network/network_internal.h"

static char *make_config_digest(const Config__Node *config, const char *trust_digest, GError **error)
{
    g_autofree char *program = sibling_program("torpor-bridge");
    struct stat status;
    if (stat(program, &status) < 0) {
        error_set_errno(error, "find %s", program);
        return NULL;
    }
    g_autoptr(GBytes) encoded = message_encode(config);
    g_autofree char *settings = digest_hex(binary_from_bytes(encoded));
    return g_strdup_printf("%lx-%lx-%.12s-%.12s", status.st_ino, status.st_mtime, settings, trust_digest);
}

Network *network_open(const Config__Node *config, const char *config_path, const Host *host, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    EgressPolicy reach;
    if (!egress_policy_init(&reach, config->egress, arena, error)) {
        g_prefix_error(error, "%s: egress.", config_path);
        return NULL;
    }
    g_autofree char *trust_digest = trust_prepare(config, host, error);
    g_autofree char *config_digest = trust_digest ? make_config_digest(config, trust_digest, error) : NULL;
    Programs *programs =
        config_digest ? programs_load(config->state_dir, host_attach_point(host), &reach, error) : NULL;
    if (!programs)
        return NULL;
    Network *network = g_new(Network, 1);
    *network = (Network){ .config = config,
                          .config_path = config_path,
                          .host = host,
                          .programs = programs,
                          .config_digest = g_steal_pointer(&config_digest),
                          .by_id = g_hash_table_new(g_str_hash, g_str_equal),
                          .by_cgroup = g_hash_table_new(g_int64_hash, g_int64_equal),
                          .bridge_process = -1 };
    network->outbox = outbox_new(accounting_store, network);
    return network;
}

gboolean network_serve(Network *network, RpcChannel *uplink, GError **error)
{
    network->uplink = uplink;
    if (!bridge_supervisor_start(network, error))
        return FALSE;
    accounting_start(network);
    coro_spawn(attachments_tend, network);
    return TRUE;
}

gboolean network_release(const char *state_dir, GError **error)
{
    return bridge_dismiss(state_dir, error) && pins_remove(state_dir, error);
}
