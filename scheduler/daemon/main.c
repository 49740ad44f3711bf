#include "common/base/log.h"
#include "common/config/yaml.h"
#include "common/loop/daemon.h"
#include "common/outbox/outbox.h"
#include "scheduler/daemon/gauges.h"
#include "scheduler/daemon/settings.h"

static void flush_audit(void *outbox)
{
    outbox_flush(outbox, deadline_in(1000));
}

static gboolean start(const char *config_path, GError **error)
{
    static Scheduler scheduler = { .peer_certificate = rpc_peer_certificate };
    static Arena *arena;
    arena = arena_new();
    Config__Scheduler *config = yaml_read(arena, &config__scheduler__descriptor, config_path, error);
    if (!config)
        return FALSE;
    static Keyring keyring;
    scheduler.keyring = &keyring;
    if (!settings_load(&scheduler, config, &keyring, arena, error) || !gauges_serve(&scheduler, error) ||
        !scheduler_start(&scheduler, keyring_newest(&keyring), error))
        return yaml_blame(&config__scheduler__descriptor, config_path, error);
    keyring_wipe(&keyring);
    if (config->hold_deletions)
        log_warning("hold_deletions is set, so the store only grows");
    daemon_at_stop(flush_audit, scheduler.region.outbox);
    return TRUE;
}

int main(int argc, char **argv)
{
    daemon_main(argc, argv, "Serves the Torpor API, and keeps the state of a region in etcd.", NULL, start);
}
