#include "nodeagent/agent/actions/start.h"

#include "common/base/failpoint.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "nodeagent/agent/actions/provision.h"
#include "nodeagent/agent/actions/stop.h"
#include "nodeagent/agent/instance/instance_internal.h"
#include "nodeagent/agent/instance/launch.h"
#include "nodeagent/agent/running/idle.h"
#include "nodeagent/agent/running/supervisor.h"

static gboolean sync_folder(void *folder, GError **error)
{
    g_autofree char *path = g_build_filename(folder, ASSIGNMENT_FILE, NULL),
                    *parent = g_path_get_dirname(folder);
    return disk_sync_file(folder, error) && path_sync(path, error) && path_sync(folder, error) &&
           path_sync(parent, error);
}

/* A start does not wait for this. If the machine fails first, the runner recovers as from a lost node. */
static void tidy_after_start(void *arg)
{
    g_autoptr(Instance) instance = arg;
    g_autoptr(GError) error = NULL;
    coro_sleep(20);
    if (!loop_offload(sync_folder, instance->folder, &error) && instance->life.state != LIFE_REMOVED &&
        !error_is(error, ERR_NOT_FOUND))
        log_warning("%s", error->message);
    g_clear_error(&error);
    if (!instance->node->disk_full && !spare_refill(instance->node->spare, &error))
        log_warning("%s", error->message);
}

/* Carries out ACT_PROVISION, and sends `success` to the life if that succeeds. */
static gboolean provision(Instance *instance, const Cluster__StartRunnerRequest *request, LifeEvent success,
                          GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Stored__Assignment assignment = *request->assignment;
    instance->footprint = (Footprint){ .next_assignment = &assignment };
    gboolean ok = provision_all(instance, request, &assignment, arena, error);
    instance->footprint.next_assignment = NULL;
    life_apply(&instance->life, ok ? success : ON_START_FAILED);
    if (ok)
        instance_assign(instance, &assignment);
    return ok && instance_save_quickly(instance, error);
}

static gboolean start(Instance *instance, const Cluster__StartRunnerRequest *request, GError **error)
{
    InstanceLife *life = &instance->life;
    uint64_t epoch = request->assignment->epoch;
    if (life->epoch < epoch)
        upload_cancel(instance); /* A hibernation holds the lock while it uploads. */
    g_autoptr(Held) held = lock_take(&instance->action);

    LifeAction action = life_start(life, epoch, request->abandoned_epoch, error);
    if (action == ACT_END && instance_end(instance, TRUE, error))
        action = life_start(life, epoch, request->abandoned_epoch, error);
    if (action != ACT_PROVISION)
        return !*error;

    if (!provision(instance, request, ON_PROVISIONED, error) ||
        !instance_launch(instance, request->grant, error)) {
        if (life_apply(life, ON_START_FAILED) != ACT_END) /* It has failed before it got the epoch. */
            return FALSE;
        if (error_is(*error, ERR_DAMAGED))
            life_apply(life, ON_DISK_FAILED);
        g_autoptr(GError) ignored = NULL;
        instance_end(instance, TRUE, &ignored);
        return FALSE;
    }
    failpoint("restore-launched");

    instance->uploads.stored_writes = *request->set_aside_disk ? UINT64_MAX : 0;
    if (life_apply(life, ON_LAUNCHED) == ACT_RUN) {
        supervisor_start(instance, FALSE);
        idle_start(instance, FALSE);
    }
    coro_spawn(tidy_after_start, instance_acquire(instance));
    return TRUE;
}

gboolean instance_start(Instance *instance, const Cluster__StartRunnerRequest *request, GError **error)
{
    instance->pending_load = load_of(request->assignment->spec->resources);
    instance->pending_starts++;
    gboolean ok = start(instance, request, error);
    instance->pending_starts--;
    return ok;
}

gboolean instance_prepare(Instance *instance, const Cluster__StartRunnerRequest *request, GError **error)
{
    g_autoptr(Held) held = lock_take(&instance->action);
    return life_prepare(&instance->life, request->assignment->epoch, error) == ACT_PROVISION &&
           provision(instance, request, ON_PREPARED, error);
}
