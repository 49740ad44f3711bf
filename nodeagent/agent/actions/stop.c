#include "nodeagent/agent/actions/stop.h"

#include "common/base/file.h"
#include "common/base/log.h"
#include "nodeagent/agent/instance/instance_internal.h"
#include "nodeagent/agent/instance/launch.h"
#include "nodeagent/agent/node/set_aside.h"
#include "nodeagent/agent/running/idle.h"
#include "nodeagent/agent/running/supervisor.h"

static gboolean end_sandbox(Instance *instance, GError **error)
{
    upload_cancel(instance);
    idle_stop(instance);
    supervisor_stop(instance);
    lock_release(lock_take(&instance->saving));
    g_autoptr(Held) no_upload = lock_take(&instance->uploads.lock);
    g_autoptr(GError) ignored = NULL;
    if (!instance->disk)
        instance->disk = disk_find(instance->folder, &ignored);
    /* A process cannot finish dying on a frozen file system. */
    return (!instance->disk || disk_thaw(instance->disk, error)) && instance_kill(instance, error);
}

typedef struct {
    const Instance *instance;
    int disk_file;
} Detached;

/* Blocks. */
static gboolean note_changes(void *arg, GError **error)
{
    const Detached *detached = arg;
    const Instance *instance = detached->instance;
    const Stored__Snapshot *last = instance->life.stored_hibernation ? instance->assignment->snapshot : NULL;
    changes_close(instance->node->host->tracker, instance->folder, detached->disk_file,
                  last ? last->ref : NULL);
    if (instance->life.health != HEALTH_SOUND)
        changes_restart(instance->folder, detached->disk_file, NULL);
    return TRUE;
}

/* Waits for the device to go, and notes what is known of the disk file. */
static gboolean detach(Instance *instance, GError **error)
{
    g_clear_pointer(&instance->disk, disk_free);
    auto_fd disk_file = disk_open_file(instance->folder, error);
    return disk_file >= 0 &&
           loop_offload(note_changes, &(Detached){ .instance = instance, .disk_file = disk_file }, error);
}

/* Lets go of a disk that is about to be deleted, and so need not be waited for. */
static void abandon(Instance *instance)
{
    if (instance->disk)
        disk_forget_changes(instance->disk, instance->node->host->tracker);
    g_clear_pointer(&instance->disk, disk_free);
}

gboolean instance_shut_down(Instance *instance, GError **error)
{
    return end_sandbox(instance, error) && detach(instance, error);
}

gboolean instance_clear_leftovers(Instance *instance, GError **error)
{
    gboolean ok = end_sandbox(instance, error);
    abandon(instance);
    return ok;
}

static gboolean is_ephemeral(const Instance *instance)
{
    return instance->assignment->spec && instance->assignment->spec->ephemeral;
}

gboolean instance_end(Instance *instance, gboolean keeps_cache, GError **error)
{
    if (!end_sandbox(instance, error))
        return FALSE;
    const char *reason = NULL;
    Disposal disposal = life_dispose(&instance->life, is_ephemeral(instance), &reason);
    gboolean sets_aside = disposal == DISPOSE_SET_ASIDE ||
                          (disposal == DISPOSE_SET_ASIDE_IF_CHANGED && !upload_is_needless(instance));
    g_autoptr(GError) ignored = NULL;
    if (keeps_cache || sets_aside)
        detach(instance, &ignored);
    else
        abandon(instance);
    if (sets_aside && disk_has_file(instance->folder) &&
        !set_aside_folder(instance->node, instance->folder, instance->assignment, reason, error))
        return FALSE;

    life_apply(&instance->life, ON_ENDED);
    instance_assign(instance, instance->assignment);
    /* If the old epoch stays in the file, the next agent is told that it is stale. */
    g_clear_error(&ignored);
    instance_save_quickly(instance, &ignored);
    return TRUE;
}

gboolean instance_stop(Instance *instance, uint64_t epoch, gboolean remove_disk, GError **error)
{
    if (instance->life.epoch <= epoch)
        upload_cancel(instance); /* A hibernation holds the lock while it uploads. */
    g_autoptr(Held) held = lock_take(&instance->action);
    LifeAction action = life_stop(&instance->life, epoch);
    if (action == ACT_REFUSE) /* The instance is gone already, or has a newer epoch. */
        return TRUE;
    remove_disk |= is_ephemeral(instance);
    if (action == ACT_END && !instance_end(instance, !remove_disk, error))
        return FALSE;
    return (!remove_disk && disk_has_file(instance->folder)) || instance_remove(instance, error);
}

typedef struct {
    Instance *instance;
    uint64_t epoch;
    gboolean remove_disk;
} Ending;

static void stop_in_background(void *arg)
{
    g_autofree Ending *ending = arg;
    g_autoptr(Instance) instance = ending->instance;
    g_autoptr(GError) error = NULL;
    if (!instance_stop(instance, ending->epoch, ending->remove_disk, &error))
        log_runner(error, instance->assignment->name, "stop: %s", error->message);
}

void instance_stop_soon(Instance *instance, gboolean remove_disk)
{
    LifeAction action = life_apply(&instance->life, ON_STALE);
    instance_apply_freeze(instance);
    /* An instance that is busy now is named again by the next heartbeat. */
    if (action != ACT_STOP_SOON || instance_is_busy(instance))
        return;
    Ending ending = { .instance = instance_acquire(instance),
                      .epoch = instance->life.epoch,
                      .remove_disk = remove_disk };
    coro_spawn(stop_in_background, g_memdup2(&ending, sizeof ending));
}
