#include "nodeagent/agent/actions/repair.h"

#include "common/base/log.h"
#include "nodeagent/agent/actions/stop.h"
#include "nodeagent/agent/instance/instance_internal.h"
#include "nodeagent/agent/instance/launch.h"
#include "nodeagent/agent/node/disk_space.h"
#include "nodeagent/agent/node/health.h"
#include "nodeagent/agent/running/idle.h"
#include "nodeagent/agent/running/supervisor.h"

#define RECHECK_MS 250
/* A failed attempt counts only if the host is still healthy afterwards. */
#define ATTEMPTS 3

typedef struct {
    Instance *instance;
    uint64_t epoch;
    char *cause;
} Repair;

static gboolean host_is_well(const Node *node)
{
    return node->registered && !node->fenced && health_state_folder_is_writable(node) &&
           disk_space_fits(node, 0);
}

static void report(const Repair *repair)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) error = NULL;
    Cluster__RepairReport request = CLUSTER__REPAIR_REPORT__INIT;
    request.instance = instance_describe(repair->instance, arena);
    request.cause = repair->cause;
    if (!uplink_call(repair->instance->node->uplink, "ReportRepair", &request, arena, &error))
        log_runner(warning, request.instance->name, "record the repair of its disk: %s", error->message);
}

/* It is no error if the instance has ended meanwhile. */
static gboolean restart_on_mended_disk(const Repair *repair, GError **error)
{
    Instance *instance = repair->instance;
    g_autoptr(Held) held = lock_take(&instance->action);
    if (instance->life.epoch != repair->epoch || life_apply(&instance->life, ON_REPAIR) != ACT_REPAIR)
        return TRUE;
    if (!instance_shut_down(instance, error) || !disk_repair(instance->folder, FALSE, error) ||
        !instance_launch(instance, NULL, error))
        return FALSE;
    log_runner(info, instance->assignment->name, "its disk is repaired, and its sandbox has started again");
    if (life_apply(&instance->life, ON_REPAIRED) != ACT_RUN)
        return TRUE;
    instance_apply_freeze(instance);
    supervisor_start(instance, FALSE);
    idle_start(instance, TRUE);
    activity_save_soon(instance);
    return TRUE;
}

static void keep_trying(void *arg)
{
    g_autofree Repair *repair = arg;
    g_autoptr(Instance) instance = repair->instance;
    for (int failures = 0; life_needs_repair(&instance->life, repair->epoch) && failures < ATTEMPTS &&
                           coro_sleep(RECHECK_MS);) {
        g_autoptr(GError) error = NULL;
        if (!host_is_well(instance->node) || restart_on_mended_disk(repair, &error))
            continue;
        log_runner(warning, instance->assignment->name, "repair its disk: %s", error->message);
        health_note_start(instance->node, instance->id, error);
        failures += host_is_well(instance->node);
    }
    if (life_needs_repair(&instance->life, repair->epoch))
        life_apply(&instance->life, ON_REPAIR_GIVEN_UP);
    else if (instance_is_running(instance, repair->epoch))
        report(repair);
    g_free(repair->cause);
}

/* Whoever notices a failure only notes it. Each repair runs in a coroutine of its own, since it has to stop
 * the coroutine that noticed. */
static void watch_for_failures(void *arg)
{
    Node *node = arg;
    do {
        g_autoptr(GPtrArray) instances = instances_list(node);
        for (guint i = 0; i < instances->len; i++) {
            Instance *instance = instances->pdata[i];
            if (!instance->disk_failure)
                continue;
            Repair repair = { .instance = instance_acquire(instance),
                              .epoch = instance->life.epoch,
                              .cause = g_steal_pointer(&instance->disk_failure) };
            coro_spawn(keep_trying, g_memdup2(&repair, sizeof repair));
        }
    } while (cond_wait(&node->disk_failed, FOREVER));
}

void repair_start(Node *node)
{
    coro_spawn(watch_for_failures, node);
}
