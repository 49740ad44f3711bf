#include "nodeagent/agent/repair.h"

#include "common/base/log.h"
#include "nodeagent/agent/health.h"
#include "nodeagent/agent/idle.h"
#include "nodeagent/agent/keeper.h"
#include "nodeagent/agent/room.h"

#define RECHECK_MS 250
/* Only those count after which the host is still well. */
#define ATTEMPTS 3

typedef struct {
    Instance *instance;
    uint64_t epoch;
    char *cause;
} Repair;

static gboolean is_needed(const Repair *repair)
{
    const Instance *instance = repair->instance;
    return instance->assignment->epoch == repair->epoch && instance->disk_has_failed && !instance->stale &&
           !instance->assignment->paused_hibernation;
}

static gboolean host_is_well(const Node *node)
{
    return node->registered && !node->fenced && health_check_state_folder(node, NULL) &&
           room_has_space(node, 0);
}

static void report(const Repair *repair)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) error = NULL;
    Cluster__RepairReport request = CLUSTER__REPAIR_REPORT__INIT;
    request.instance = instance_describe(repair->instance, arena);
    request.cause = repair->cause;
    const Seat seat = { .uplink = repair->instance->node->uplink };
    if (!seat_call(&seat, "ReportRepair", &request, arena, &error))
        log_runner(warning, request.instance->name, "record the repair of its disk: %s", error->message);
}

/* It is no error if the instance has ended meanwhile. */
static gboolean restart_on_mended_disk(const Repair *repair, GError **error)
{
    Instance *instance = repair->instance;
    g_autoptr(Held) turn = lock_take(&instance->turn);
    if (!is_needed(repair))
        return TRUE;
    if (!instance_shut_down(instance, error) || !volume_repair(instance->folder, FALSE, error) ||
        !keeper_launch(instance, NULL, error))
        return FALSE;
    log_runner(info, instance->assignment->name, "its disk is repaired, and its sandbox has started again");
    instance->disk_has_failed = FALSE;
    instance_apply_freeze(instance);
    keeper_start(instance, FALSE);
    idle_start(instance, TRUE);
    idle_save_soon(instance);
    return TRUE;
}

static void keep_trying(void *arg)
{
    g_autofree Repair *repair = arg;
    g_autoptr(Instance) instance = repair->instance;
    for (int failures = 0; is_needed(repair) && failures < ATTEMPTS && coro_sleep(RECHECK_MS);) {
        g_autoptr(GError) error = NULL;
        if (!host_is_well(instance->node) || restart_on_mended_disk(repair, &error))
            continue;
        log_runner(warning, instance->assignment->name, "repair its disk: %s", error->message);
        health_note_start(instance->node, instance->id, &error);
        failures += host_is_well(instance->node);
    }
    if (is_needed(repair))
        instance->broken = TRUE;
    else if (instance_is_running(instance, repair->epoch))
        report(repair);
    g_free(repair->cause);
}

void repair_if_damaged(Instance *instance, const GError *cause)
{
    if (!error_is(cause, ERR_DAMAGED) || instance->disk_has_failed)
        return;
    log_runner(warning, instance->assignment->name, "its disk has failed, and is to be repaired: %s",
               cause->message);
    instance->disk_has_failed = TRUE;
    instance_apply_freeze(instance);
    idle_report(instance);
    Repair repair = { .instance = g_rc_box_acquire(instance),
                      .epoch = instance->assignment->epoch,
                      .cause = g_utf8_make_valid(cause->message, -1) };
    coro_spawn(keep_trying, g_memdup2(&repair, sizeof repair));
}
