#include "nodeagent/agent/actions/hibernate.h"

#include "common/base/failpoint.h"
#include "common/base/log.h"
#include "nodeagent/agent/instance/instance_internal.h"
#include "nodeagent/agent/instance/launch.h"
#include "nodeagent/agent/instance/quiesce.h"
#include "nodeagent/agent/node/disk_space.h"
#include "nodeagent/agent/node/health.h"
#include "nodeagent/agent/running/idle.h"
#include "nodeagent/agent/running/output.h"
#include "nodeagent/agent/running/supervisor.h"

static LifeAction decide(Instance *instance, const Cluster__HibernateRunnerRequest *request, GError **error)
{
    g_autoptr(GError) obstacle = NULL;
    if (disk_space_check_flush(instance->node, &obstacle))
        health_check_state_folder(instance->node, &obstacle);
    HibernationOrder order = { .epoch = request->instance->epoch,
                               .hibernation = request->hibernation,
                               .only_if_idle = request->only_if_idle,
                               .spares_input = request->spares_input,
                               .is_idle = activity_wants_hibernation(instance) || quiesce_holds(instance),
                               .has_input = instance->session.input_in_hand,
                               .node_freezes = node_freezes(instance->node),
                               .obstacle = obstacle };
    return life_hibernate(&instance->life, &order, error);
}

static gboolean suspend_and_upload(Instance *instance, uint64_t hibernation, GError **error)
{
    instance->session.closed_until = FOREVER;
    idle_stop(instance);
    supervisor_suspend(instance);
    output_keep(instance);
    g_autoptr(GPtrArray) ended = services_stop(instance);
    failpoint("hibernate-suspended");
    /* A process that waits for a frozen disk cannot be frozen itself. */
    upload_cancel(instance);
    lock_release(lock_take(&instance->uploads.lock));
    if (life_apply(&instance->life, ON_SUSPENDED) != ACT_UPLOAD)
        return fail(error, ERR_ABORTED, "the runner is not running here");
    instance_apply_freeze(instance);
    if (!sandbox_await_frozen(instance->sandbox, error))
        return FALSE;
    g_ptr_array_extend_and_steal(ended, quiesce_list_processes(instance));
    return instance_attach_disk(instance, error) && upload_last(instance, hibernation, ended, error);
}

/* The next agent must refuse this hibernation too, since a copy of the order may still be on its way. */
static void record_failure(Instance *instance, uint64_t hibernation)
{
    g_autoptr(GError) error = NULL;
    instance->assignment->failed_hibernation = hibernation;
    instance->assignment->paused_hibernation = 0;
    instance->assignment->snapshot = NULL;
    if (!instance_save(instance, &error))
        log_warning("%s", error->message);
}

static void run_again(Instance *instance)
{
    g_autoptr(GError) error = NULL;
    if (instance->disk && !disk_thaw(instance->disk, &error))
        log_runner(error, instance->assignment->name, "%s", error->message);
    if (life_apply(&instance->life, ON_HIBERNATION_FAILED) != ACT_RUN)
        return;
    instance_apply_freeze(instance);
    supervisor_start(instance, FALSE); /* A process that has suspended expects to be replaced. */
    idle_start(instance, TRUE);
}

const Stored__Snapshot *instance_hibernate(Instance *instance, const Cluster__HibernateRunnerRequest *request,
                                           GError **error)
{
    g_autoptr(Held) held = lock_take(&instance->action);
    LifeAction action = decide(instance, request, error);
    if (action == ACT_DECLINE)
        record_failure(instance, request->hibernation);
    if (action != ACT_SUSPEND)
        return *error ? NULL : instance->assignment->snapshot;

    if (suspend_and_upload(instance, request->hibernation, error)) {
        life_apply(&instance->life, ON_UPLOADED);
        return instance->assignment->snapshot;
    }
    log_runner(warning, instance->assignment->name, "hibernate: %s", (*error)->message);
    error_recode(error, ERR_ABORTED);
    record_failure(instance, request->hibernation);
    run_again(instance);
    return NULL;
}
