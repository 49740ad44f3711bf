#include "nodeagent/agent/instance/report.h"

#include "common/base/log.h"
#include "nodeagent/agent/instance/instance_internal.h"

#define REPORT_TIMEOUT_MS 5000

static gboolean send_report(const Instance *instance)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) shortage = NULL, error = NULL;
    Cluster__IdleReport report = CLUSTER__IDLE_REPORT__INIT;
    report.instance = instance_describe(instance, arena);
    report.frozen = !instance_check_usable(instance, &shortage) || instance_is_idle_frozen(instance);
    if (shortage)
        report.problem = shortage->message;
    else if (instance->report.snapshot_problem)
        report.problem = instance->report.snapshot_problem;
    else if (instance->report.service_problem)
        report.problem = (char *)instance->report.service_problem;
    report.hibernate = instance->activity.wants_hibernation;
    return rpc_call(instance->node->uplink, "ReportIdle", &report, REPORT_TIMEOUT_MS, arena, &error) != NULL;
}

static void keep_reporting(void *arg)
{
    g_autoptr(Instance) instance = arg;
    Report *report = &instance->report;
    for (int64_t delay_ms = 0; instance->idle_watcher && report->is_due;) {
        report->is_due = FALSE;
        if (!send_report(instance)) {
            report->is_due = TRUE;
            uplink_back_off(&delay_ms);
        }
    }
    report->is_sending = FALSE;
    cond_broadcast(&report->sent);
}

void report_await(Instance *instance)
{
    if (instance->report.is_sending)
        cond_wait(&instance->report.sent, deadline_in(REPORT_TIMEOUT_MS));
}

void report_send_soon(Instance *instance)
{
    Report *report = &instance->report;
    report->is_due = TRUE;
    if (instance->idle_watcher && !report->is_sending) {
        report->is_sending = TRUE;
        coro_spawn(keep_reporting, instance_acquire(instance));
    }
}

void report_disk_error(Instance *instance, const GError *cause)
{
    LifeAction action =
        error_is(cause, ERR_DAMAGED) ? life_apply(&instance->life, ON_DISK_FAILED) : ACT_REFUSE;
    if (action == ACT_REFUSE)
        return;
    log_runner(warning, instance->assignment->name, "its disk has failed, and is to be repaired: %s",
               cause->message);
    instance_apply_freeze(instance);
    report_send_soon(instance);
    if (action == ACT_REPAIR_SOON) {
        g_free(instance->disk_failure);
        instance->disk_failure = g_utf8_make_valid(cause->message, -1);
        cond_broadcast(&instance->node->disk_failed);
    }
}
