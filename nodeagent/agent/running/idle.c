#include "nodeagent/agent/running/idle.h"

#include "nodeagent/agent/instance/instance_internal.h"

/* So that a snapshot which follows a swap does not hold up the inputs that have waited for it. */
#define SAVE_SOON_MS 200
/* For this long after a start, use of the CPU does not count as background work. */
#define STARTING_MS 100
/* The pause after a snapshot that has failed is a multiple of the time that it took, up to a limit. */
#define RETRY_FACTOR 4
#define RETRY_MOST_MS 30000
#define ASK_AGAIN_MS 5000

typedef struct {
    Instance *instance;
    const Api__Template *spec;
    int64_t tick_ms;
    uint64_t cpu_us, services_us, writes;
    int64_t sampled_at, writes_read_at;
    gboolean is_computing;
    int64_t save_at, ask_at;
    gboolean may_have_changed; /* It has run since its disk was last stored. */
    gboolean must_save;
} Watch;

/* While the node has frozen the runner for reasons of its own, `is_computing` keeps its last value. */
static void sample_cpu(Watch *watch)
{
    Instance *instance = watch->instance;
    int64_t now = g_get_monotonic_time();
    if (now - watch->sampled_at < watch->tick_ms * 1000 / 2)
        return;
    uint64_t cpu_us = sandbox_cpu_us(instance->sandbox);
    uint64_t services_us = activity_services_cpu_us(instance);
    double elapsed_us = (double)(now - watch->sampled_at);
    instance->activity.cpu = (double)(cpu_us - MIN(cpu_us, watch->cpu_us)) / elapsed_us;
    double share =
        instance->activity.cpu - (double)(services_us - MIN(services_us, watch->services_us)) / elapsed_us;
    if (!instance->node->fenced && instance_is_usable(instance))
        watch->is_computing = !instance_is_idle_frozen(instance) && activity_is_busy_share(instance, share);
    if (watch->is_computing && instance->activity.worked_at < watch->sampled_at &&
        !activity_has_work(instance))
        instance->activity.computed_alone_at = now;
    watch->cpu_us = cpu_us;
    watch->services_us = services_us;
    watch->sampled_at = now;
}

/* Whether a process that is not a service has changed the disk since the last look. */
static gboolean has_written(Watch *watch)
{
    Instance *instance = watch->instance;
    uint64_t earlier = watch->writes;
    int64_t since = watch->writes_read_at;
    watch->writes = instance_count_writes(instance);
    watch->writes_read_at = g_get_monotonic_time();
    if (watch->writes == earlier)
        return FALSE;
    if (instance->activity.worked_at < since && !activity_has_work(instance))
        instance->activity.wrote_alone_at = watch->writes_read_at;
    return TRUE;
}

/* The bridge is asked only when its answer can matter. */
static void look_for_activity(Watch *watch)
{
    Instance *instance = watch->instance;
    Activity *activity = &instance->activity;
    sample_cpu(watch);
    if (has_written(watch) || watch->is_computing || activity_has_work(instance))
        activity_note(instance);
    activity_look_for_commands(instance);
    if (!activity->is_evicted &&
        !activity_has_been_idle(instance, MIN(watch->spec->idle->freeze_ms, watch->spec->idle->hibernate_ms)))
        return;
    int64_t quiet_ms = network_quiet_ms(instance->node->network, instance->id);
    if (quiet_ms < (g_get_monotonic_time() - activity->active_at) / 1000 - 1) {
        activity->active_at = deadline_in(-quiet_ms);
        activity->wants_hibernation = activity->is_evicted = FALSE;
    }
}

/* Returns whether a hibernation's snapshot is likely to succeed. That snapshot needs no space on the node, so
 * a failure for lack of space does not count. */
static gboolean save(Watch *watch)
{
    g_autoptr(GError) error = NULL;
    Activity *activity = &watch->instance->activity;
    int64_t start = g_get_monotonic_time();
    activity->save_changes_at = 0;
    watch->may_have_changed = !instance_is_idle_frozen(watch->instance);
    watch->may_have_changed |= !(watch->must_save ? upload_now : upload_if_changed)(watch->instance, &error);
    watch->must_save = FALSE;
    watch->save_at = deadline_in((int64_t)watch->spec->snapshot_every_ms);
    if (error)
        activity->save_changes_at = deadline_in(
            CLAMP(RETRY_FACTOR * (g_get_monotonic_time() - start) / 1000, RETRY_LEAST_MS, RETRY_MOST_MS));
    activity_note_snapshot(watch->instance, error);
    return !error || error_is(error, ERR_EXHAUSTED);
}

static gboolean is_due_to_hibernate(const Watch *watch)
{
    return watch->instance->activity.is_evicted ||
           activity_has_been_idle(watch->instance, watch->spec->idle->hibernate_ms);
}

/* The disk is stored while the runner can still be thawed, so that a message which comes during the
 * hibernation waits for little, and a store that is away costs no restart. */
static void ask_to_hibernate(Watch *watch)
{
    Instance *instance = watch->instance;
    gboolean is_ready = !watch->may_have_changed || save(watch);
    look_for_activity(watch);
    watch->ask_at = is_due_to_hibernate(watch) ? deadline_in(ASK_AGAIN_MS) : 0;
    if (is_ready && is_due_to_hibernate(watch)) {
        instance->activity.wants_hibernation = TRUE;
        report_send_soon(instance);
    }
}

static int64_t next_save(const Watch *watch)
{
    int64_t early = watch->instance->activity.save_changes_at;
    return MIN(watch->may_have_changed ? watch->save_at : FOREVER, early ? early : FOREVER);
}

static void check_disk(Instance *instance)
{
    g_autoptr(GError) error = NULL;
    if (instance->disk && !disk_check(instance->disk, &error))
        report_disk_error(instance, error);
}

/* Returns when to look again. */
static int64_t look(Watch *watch)
{
    Instance *instance = watch->instance;
    Activity *activity = &instance->activity;
    gboolean was_frozen = instance_is_idle_frozen(instance);
    if (activity->save_is_due) {
        activity->save_is_due = FALSE;
        watch->must_save = watch->may_have_changed = TRUE;
        watch->save_at = MIN(watch->save_at, deadline_in(SAVE_SOON_MS));
    }
    check_disk(instance);
    look_for_activity(watch);
    activity_set_idle_frozen(instance, activity_has_been_idle(instance, watch->spec->idle->freeze_ms));
    if (deadline_passed(next_save(watch)))
        save(watch);
    if (!is_due_to_hibernate(watch))
        watch->ask_at = 0;
    else if (deadline_passed(watch->ask_at))
        ask_to_hibernate(watch);

    /* One more look after a freeze finds a connection that was just being made. */
    int64_t save_at = next_save(watch);
    if (!was_frozen || !instance_is_idle_frozen(instance) || activity->save_is_due)
        return MIN(deadline_in(watch->tick_ms), save_at);
    return MIN(watch->ask_at ? watch->ask_at
                             : activity->active_at + (int64_t)watch->spec->idle->hibernate_ms * 1000,
               save_at);
}

static void keep_watching(void *arg)
{
    Instance *instance = arg;
    const Api__Template *spec = instance->assignment->spec;
    Watch watch = { .instance = instance,
                    .spec = spec,
                    .tick_ms =
                        CLAMP((int64_t)MIN(spec->idle->freeze_ms, spec->idle->hibernate_ms) / 4, 25, 1000),
                    .writes = instance_count_writes(instance),
                    .sampled_at = g_get_monotonic_time(),
                    .save_at = deadline_in((int64_t)spec->snapshot_every_ms),
                    .may_have_changed = TRUE };
    for (int64_t next = MIN(deadline_in(watch.tick_ms), watch.save_at), seen = 0;; next = look(&watch)) {
        cond_wait(&instance->activity.changed, next);
        if (coro_cancelled())
            return;
        watch.may_have_changed |= !instance_is_idle_frozen(instance) || instance->activity.active_at != seen;
        seen = instance->activity.active_at;
    }
}

void idle_start(Instance *instance, gboolean has_run_before)
{
    Activity *activity = &instance->activity;
    g_clear_pointer(&instance->report.snapshot_problem, g_free);
    activity_note(instance);
    instance->report.is_due = FALSE;
    activity->quiesced_until = activity->computed_alone_at = activity->wrote_alone_at =
        activity->save_changes_at = 0;
    activity->worked_at = deadline_in(STARTING_MS);
    activity->detachments = has_run_before; /* A sandbox that has run before may have some. */
    instance->idle_watcher = coro_start(keep_watching, instance);
    if (has_run_before || !instance_is_usable(instance))
        report_send_soon(instance);
}

void idle_stop(Instance *instance)
{
    Coro *watcher = g_steal_pointer(&instance->idle_watcher);
    if (watcher)
        coro_stop(watcher);
    activity_set_idle_frozen(instance, FALSE);
}
