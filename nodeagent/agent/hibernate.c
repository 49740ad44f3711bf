#include "nodeagent/agent/hibernate.h"

#include "common/base/failpoint.h"
#include "common/base/log.h"
#include "nodeagent/agent/health.h"
#include "nodeagent/agent/idle.h"
#include "nodeagent/agent/keeper.h"
#include "nodeagent/agent/output.h"
#include "nodeagent/agent/room.h"
#include "nodeagent/agent/settle.h"
#include "nodeagent/agent/upload.h"

static gboolean pause_and_upload(Instance *instance, uint64_t hibernation, GError **error)
{
    instance->is_open = FALSE;
    instance->seat.closed_until = FOREVER;
    idle_stop(instance);
    keeper_suspend(instance);
    output_keep(instance);
    g_autoptr(GPtrArray) ended = services_stop(instance);
    failpoint("hibernate-suspended");
    /* A process that waits for a frozen volume cannot be frozen itself. */
    upload_cancel(instance);
    lock_release(lock_take(&instance->uploading));
    instance->paused = TRUE;
    instance_apply_freeze(instance);
    if (!cgroup_await_frozen(instance->node->host->cgroups, instance->id, error))
        return FALSE;
    g_ptr_array_extend_and_steal(ended, settle_list_processes(instance));
    return keeper_attach(instance, error) && upload_last(instance, hibernation, ended, error);
}

/* A copy of the request may still be on its way, from another scheduler. */
static void give_up(Instance *instance, uint64_t hibernation)
{
    g_autoptr(GError) error = NULL;
    instance->assignment->failed_hibernation = hibernation;
    instance->assignment->paused_hibernation = 0;
    instance->assignment->snapshot = NULL;
    if (!instance_save(instance, &error))
        log_warning("%s", error->message);
}

static void run_on(Instance *instance)
{
    g_autoptr(GError) error = NULL;
    if (instance->volume && !volume_thaw(instance->volume, &error))
        log_runner(error, instance->assignment->name, "%s", error->message);
    instance->paused = FALSE;
    instance_apply_freeze(instance);
    keeper_start(instance, FALSE); /* A process that has suspended expects to be replaced. */
    idle_start(instance, TRUE);
}

/* What is sure to fail is refused before any process is disturbed. */
static gboolean check_possible(const Instance *instance, const Cluster__HibernateRunnerRequest *request,
                               GError **error)
{
    if (request->only_if_idle && !idle_is_leaving(instance) && !settle_holds(instance))
        return fail(error, ERR_PRECONDITION, "the runner is not idle");
    if (request->spares_input && instance->seat.input_in_hand)
        return fail(error, ERR_PRECONDITION, "the runner has an input in hand");
    if ((instance->disk_has_failed && !instance_check_usable(instance, error)) ||
        !room_check_flush(instance->node, error) || !health_check_state_folder(instance->node, error))
        error_recode(error, ERR_ABORTED);
    return !*error;
}

static gboolean hibernate(Instance *instance, const Cluster__HibernateRunnerRequest *request, GError **error)
{
    if (!check_possible(instance, request, error)) {
        give_up(instance, request->hibernation);
        return FALSE;
    }
    if (pause_and_upload(instance, request->hibernation, error))
        return TRUE;
    log_runner(warning, instance->assignment->name, "hibernate: %s", (*error)->message);
    error_recode(error, ERR_ABORTED);
    give_up(instance, request->hibernation);
    run_on(instance);
    return FALSE;
}

const Stored__Snapshot *instance_hibernate(Instance *instance, const Cluster__HibernateRunnerRequest *request,
                                           GError **error)
{
    g_autoptr(Held) turn = lock_take(&instance->turn);
    const Stored__Assignment *assignment = instance->assignment;
    if (assignment->epoch != request->instance->epoch || instance->stale)
        error_set(error, ERR_NOT_FOUND, "the instance is not here");
    else if (request->hibernation <= assignment->failed_hibernation)
        error_set(error, request->only_if_idle || request->spares_input ? ERR_PRECONDITION : ERR_ABORTED,
                  "the hibernation has failed");
    else if (assignment->paused_hibernation || hibernate(instance, request, error))
        return assignment->snapshot;
    return NULL;
}
