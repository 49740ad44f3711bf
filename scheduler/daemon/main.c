#include "common/base/log.h"
#include "common/config/yaml.h"
#include "common/loop/daemon.h"
#include "common/loop/sync.h"
#include "common/outbox/outbox.h"
#include "scheduler/daemon/gauges.h"
#include "scheduler/daemon/settings.h"
#include "scheduler/state/cluster/continuity.h"

#define STOPPING_MS 1000

typedef struct {
    SchedulerContext *context;
    gboolean has_ended;
    Cond ended;
} Recording;

static void record_revision(void *arg)
{
    Recording *recording = arg;
    g_autoptr(GError) outage = NULL;
    continuity_record(recording->context, &outage);
    recording->has_ended = TRUE;
    cond_broadcast(&recording->ended);
}

/* Neither etcd nor the store may hold up the stop for long. */
static void before_stop(void *arg)
{
    static Recording recording;
    recording.context = arg;
    int64_t deadline = deadline_in(STOPPING_MS);
    coro_spawn(record_revision, &recording);
    outbox_flush(recording.context->outbox, deadline);
    if (!recording.has_ended)
        cond_wait(&recording.ended, deadline);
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
    if (!settings_load(&scheduler, config, &keyring, arena, error) ||
        !scheduler_gauges_serve(&scheduler, error) ||
        !scheduler_start(&scheduler, keyring_newest(&keyring), error))
        return yaml_blame(&config__scheduler__descriptor, config_path, error);
    keyring_wipe(&keyring);
    if (config->hold_deletions)
        log_warning("hold_deletions is set, so the store only grows");
    daemon_at_stop(before_stop, &scheduler.context);
    return TRUE;
}

int main(int argc, char **argv)
{
    daemon_main(argc, argv, "Serves the Torpor API, and keeps the state of a region in etcd.", NULL, start);
}
