#include "nodeagent/agent/instance/activity.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "nodeagent/agent/instance/instance_internal.h"
#include "nodeagent/calls/call.h"

/* The share of one core that counts as computing. A timer that ticks in an idle interpreter stays well below
 * it. */
#define BUSY_CPU 0.02
/* A snapshot follows a command or a file call once no other has ended for this long. */
#define QUIET_AFTER_CALL_MS 750
/* A runner that has been idle this long can be evicted, even if it is not frozen yet. */
#define EVICTABLE_AFTER_MS 10000
#define LIMIT_PROBLEM_BYTES 1024

void activity_set_idle_frozen(Instance *instance, gboolean is_frozen)
{
    if (!instance_set_frozen(instance, FROZEN_IDLE, is_frozen))
        return;
    report_send_soon(instance);
    cond_broadcast(&instance->activity.changed);
}

gboolean activity_has_work(const Instance *instance)
{
    return instance->activity.open_calls || instance->activity.detachments || instance->session.has_work ||
           instance->session.is_committing || instance->session.suspending ||
           instance->assignment->is_swapping ||
           (life_freeze_reasons(&instance->life, 0) & (FROZEN_GROWING | FROZEN_DISK_FAILED));
}

void activity_note(Instance *instance)
{
    Activity *activity = &instance->activity;
    activity->active_at = g_get_monotonic_time();
    if (activity_has_work(instance))
        activity->worked_at = activity->active_at;
    activity->wants_hibernation = activity->is_evicted = FALSE;
    activity_set_idle_frozen(instance, FALSE);
    cond_broadcast(&activity->noted);
}

/* A command may also have changed the disk through a service, such as a database. */
void activity_note_call_ended(Instance *instance)
{
    const Api__Template *spec = instance->assignment->spec;
    if (spec->snapshot_every_ms != NEVER_MS &&
        (spec->n_services || instance_count_writes(instance) != instance->uploads.stored_writes))
        instance->activity.save_changes_at = deadline_in(QUIET_AFTER_CALL_MS);
}

void activity_note_snapshot(Instance *instance, const GError *failure)
{
    Activity *activity = &instance->activity;
    if (failure && !activity->save_changes_at)
        activity->save_changes_at = deadline_in(RETRY_LEAST_MS);
    if (error_is(failure, ERR_CANCELLED) || error_is(failure, ERR_ABORTED) ||
        !failure == !instance->report.snapshot_problem)
        return;
    g_clear_pointer(&instance->report.snapshot_problem, g_free);
    if (failure) {
        log_runner(warning, instance->assignment->name, "snapshot: %s", failure->message);
        g_autofree char *text =
            g_strdup_printf("its snapshots fail, so its latest changes are on its node alone: %.*s",
                            LIMIT_PROBLEM_BYTES, failure->message);
        instance->report.snapshot_problem = g_utf8_make_valid(text, -1);
    }
    report_send_soon(instance);
}

void activity_save_soon(Instance *instance)
{
    instance->activity.save_is_due = TRUE;
    cond_broadcast(&instance->activity.changed);
}

void activity_look_for_commands(Instance *instance)
{
    unsigned known = instance->activity.detachments;
    if (known && !commands_are_running(instance->folder) && instance->activity.detachments == known) {
        instance->activity.detachments = 0;
        activity_note_call_ended(instance);
    }
}

gboolean activity_has_been_idle(const Instance *instance, uint64_t ms)
{
    return deadline_passed(instance->activity.active_at + (int64_t)ms * 1000);
}

int64_t activity_time(const Instance *instance)
{
    return instance->activity.active_at;
}

gboolean activity_wants_hibernation(const Instance *instance)
{
    return instance->activity.wants_hibernation && !activity_has_work(instance);
}

uint64_t activity_services_cpu_us(const Instance *instance)
{
    return instance->assignment->spec->n_services ? sandbox_cpu_us(sandbox_services(instance->sandbox)) : 0;
}

uint64_t activity_cpu_us(const Instance *instance)
{
    uint64_t services_us = activity_services_cpu_us(instance);
    uint64_t all_us = sandbox_cpu_us(instance->sandbox);
    return all_us - MIN(all_us, services_us);
}

gboolean activity_is_busy_share(const Instance *instance, double cores)
{
    return cores > MIN(BUSY_CPU, instance->assignment->spec->resources->cpu / 2);
}

gboolean activity_is_computing(const Instance *instance, uint64_t earlier_us, int64_t since)
{
    return activity_is_busy_share(instance, ((double)activity_cpu_us(instance) - (double)earlier_us) /
                                                (double)(g_get_monotonic_time() - since));
}

gboolean activity_is_evictable(const Instance *instance)
{
    const Api__Idle *times = instance->assignment->spec->idle;
    return instance->idle_watcher && times->hibernate_ms != NEVER_MS && !activity_has_work(instance) &&
           activity_has_been_idle(instance, MIN(times->freeze_ms, EVICTABLE_AFTER_MS));
}

void activity_evict(Instance *instance)
{
    instance->activity.is_evicted = TRUE;
    cond_broadcast(&instance->activity.changed);
}

gboolean activity_is_vacating(const Instance *instance)
{
    return instance->life.epoch && (instance->activity.is_evicted || instance->life.state != LIFE_RUNNING);
}
