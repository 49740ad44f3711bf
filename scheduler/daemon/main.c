#include "common/base/file.h"
#include "common/config/yaml.h"
#include "common/crypto/pki.h"
#include "common/loop/daemon.h"
#include "common/outbox/outbox.h"
#include "scheduler/daemon/gauges.h"
#include "scheduler/server/scheduler.h"

#define LEAST_TOKEN_LENGTH 32
#define REQUIRED_KEYS                                                                                        \
    "listen uplink_listen tls.ca_file tls.cert_file tls.key_file etcd.endpoints store master_key_file "      \
    "admin_token_file"

static void flush_audit(void *outbox)
{
    outbox_flush(outbox, deadline_in(1000));
}

static gboolean load_authority(Scheduler *scheduler, const char *key_file, GError **error)
{
    g_autofree char *key = file_read_text(key_file, error);
    return (key && identity_parse(&scheduler->authority, scheduler->tls.ca, key, error)) ||
           fail_in(error, "authority.key_file: ");
}

static gboolean load(Scheduler *scheduler, const char *config_path, Key *master, GError **error)
{
    static Arena *arena;
    arena = arena_new();
    Region *region = &scheduler->region;
    Config__Scheduler *config = yaml_read(arena, &config__scheduler__descriptor, config_path, error);
    if (!config)
        return FALSE;
    if (!yaml_require(config, REQUIRED_KEYS, error) || !scheduler_complete_config(config, error))
        return fail_in(error, "%s: ", config_path);
    if (!rpc_tls_load(&scheduler->tls, arena, config->tls->ca_file, config->tls->cert_file,
                      config->tls->key_file, error) ||
        (config->authority && !load_authority(scheduler, config->authority->key_file, error)) ||
        !key_load(master, config->master_key_file, error) ||
        !(scheduler->admin_token = file_read_text(config->admin_token_file, error)) ||
        !(region->store = store_open(config->store, error)))
        return FALSE;
    if (strlen(scheduler->admin_token) < LEAST_TOKEN_LENGTH)
        return fail(error, ERR_INVALID, "%s: a token has at least %d characters", config->admin_token_file,
                    LEAST_TOKEN_LENGTH);
    if (!reach_init(&region->reach, config->egress, arena, error))
        return fail_in(error, "%s: egress.", config_path);
    region->config = config;
    region->outward = http_client_new(pki_trust_file(config->egress ? config->egress->ca_file : ""), "", "");
    return TRUE;
}

static gboolean start(const char *config_path, GError **error)
{
    static Scheduler scheduler = { .peer_certificate = rpc_peer_certificate };
    g_auto(Key) master = { 0 };
    if (!load(&scheduler, config_path, &master, error) || !gauges_serve(&scheduler, error) ||
        !scheduler_start(&scheduler, &master, error))
        return FALSE;
    daemon_at_stop(flush_audit, scheduler.region.outbox);
    return TRUE;
}

int main(int argc, char **argv)
{
    daemon_main(argc, argv, "Serves the Torpor API, and keeps the state of a region in etcd.", NULL, start);
}
