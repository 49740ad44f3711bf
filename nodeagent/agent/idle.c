#include "nodeagent/agent/idle.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "nodeagent/agent/repair.h"
#include "nodeagent/agent/upload.h"
#include "nodeagent/visits/visit.h"

/* Of one core. A timer that ticks in an idle interpreter stays well below it. */
#define BUSY_CPU 0.02
/* So that a snapshot which follows a swap does not hold up the inputs that have waited for it. */
#define SAVE_SOON_MS 200
/* For so long, starting up explains its use of the CPU. */
#define STARTING_MS 100
/* A snapshot follows a command or a file call once no other has ended for this long. */
#define QUIET_AFTER_CALL_MS 750
/* The pause after a snapshot that has failed is a multiple of the time that it took, within these bounds. */
#define RETRY_FACTOR 4
#define RETRY_LEAST_MS 1000
#define RETRY_MOST_MS 30000
#define GIVE_WAY_MS 10000
#define ASK_AGAIN_MS 5000
#define REPORT_TIMEOUT_MS 5000
#define LIMIT_PROBLEM_BYTES 1024

/* ---- Reports */

static gboolean send_report(const Instance *instance)
{
    const Idle *idle = &instance->idle;
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GError) shortage = NULL, error = NULL;
    Cluster__IdleReport report = CLUSTER__IDLE_REPORT__INIT;
    report.instance = instance_describe(instance, arena);
    report.frozen = !instance_check_usable(instance, &shortage) || idle->dozing;
    report.problem = shortage        ? shortage->message
                     : idle->problem ? idle->problem
                                     : (char *)services_describe_failure(instance);
    report.hibernate = idle->is_leaving;
    return rpc_call(instance->node->uplink, "ReportIdle", &report, REPORT_TIMEOUT_MS, arena, &error) != NULL;
}

static void keep_reporting(void *arg)
{
    g_autoptr(Instance) instance = arg;
    Idle *idle = &instance->idle;
    for (int64_t delay_ms = 0; idle->watcher && idle->report_is_due;) {
        idle->report_is_due = FALSE;
        if (!send_report(instance)) {
            idle->report_is_due = TRUE;
            seat_back_off(&delay_ms);
        }
    }
    idle->is_reporting = FALSE;
    cond_broadcast(&idle->reported);
}

void idle_await_report(Instance *instance)
{
    if (instance->idle.is_reporting)
        cond_wait(&instance->idle.reported, deadline_in(REPORT_TIMEOUT_MS));
}

void idle_report(Instance *instance)
{
    Idle *idle = &instance->idle;
    idle->report_is_due = TRUE;
    if (idle->watcher && !idle->is_reporting) {
        idle->is_reporting = TRUE;
        coro_spawn(keep_reporting, g_rc_box_acquire(instance));
    }
}

void idle_note_snapshot(Instance *instance, const GError *error)
{
    Idle *idle = &instance->idle;
    if (error && !idle->save_changes_at)
        idle->save_changes_at = deadline_in(RETRY_LEAST_MS);
    if (error_is(error, ERR_CANCELLED) || error_is(error, ERR_ABORTED) || !error == !idle->problem)
        return;
    g_clear_pointer(&idle->problem, g_free);
    if (error) {
        log_runner(warning, instance->assignment->name, "snapshot: %s", error->message);
        g_autofree char *text =
            g_strdup_printf("its snapshots fail, so its latest changes are on its node alone: %.*s",
                            LIMIT_PROBLEM_BYTES, error->message);
        idle->problem = g_utf8_make_valid(text, -1);
    }
    idle_report(instance);
}

/* ---- Activity */

static void set_dozing(Instance *instance, gboolean dozing)
{
    if (instance->idle.dozing == dozing)
        return;
    instance->idle.dozing = dozing;
    instance_apply_freeze(instance);
    idle_report(instance);
    cond_broadcast(&instance->idle.changed);
}

static gboolean is_working(const Instance *instance)
{
    return instance->idle.visits || instance->idle.detachments || instance->seat.has_work ||
           instance->seat.is_committing || instance->seat.suspending || instance->assignment->is_swapping ||
           instance->growth.is_stopped || instance->disk_has_failed;
}

void idle_stir(Instance *instance)
{
    Idle *idle = &instance->idle;
    idle->active_at = g_get_monotonic_time();
    if (is_working(instance))
        idle->worked_at = idle->active_at;
    idle->is_leaving = idle->crowded_out = FALSE;
    set_dozing(instance, FALSE);
    cond_broadcast(&idle->stirred);
}

static uint64_t services_cpu_us(const Instance *instance)
{
    return instance->assignment->spec->n_services
               ? cgroup_services_cpu_us(instance->node->host->cgroups, instance->id)
               : 0;
}

uint64_t idle_cpu_us(const Instance *instance)
{
    uint64_t services_us = services_cpu_us(instance);
    uint64_t all_us = cgroup_cpu_us(instance->node->host->cgroups, instance->id);
    return all_us - MIN(all_us, services_us);
}

static gboolean is_busy_share(const Instance *instance, double cores)
{
    return cores > MIN(BUSY_CPU, instance->assignment->spec->resources->cpu / 2);
}

gboolean idle_is_computing(const Instance *instance, uint64_t earlier_us, int64_t since)
{
    return is_busy_share(instance, ((double)idle_cpu_us(instance) - (double)earlier_us) /
                                       (double)(g_get_monotonic_time() - since));
}

static gboolean has_been_idle(const Instance *instance, uint64_t ms)
{
    return deadline_passed(instance->idle.active_at + (int64_t)ms * 1000);
}

gboolean idle_is_leaving(const Instance *instance)
{
    return instance->idle.is_leaving && !is_working(instance);
}

gboolean idle_may_give_way(const Instance *instance)
{
    const Api__Idle *times = instance->assignment->spec->idle;
    return instance->idle.watcher && times->hibernate_ms != NEVER_MS && !is_working(instance) &&
           has_been_idle(instance, MIN(times->freeze_ms, GIVE_WAY_MS));
}

void idle_crowd_out(Instance *instance)
{
    instance->idle.crowded_out = TRUE;
    cond_broadcast(&instance->idle.changed);
}

void idle_save_soon(Instance *instance)
{
    instance->idle.save_is_due = TRUE;
    cond_broadcast(&instance->idle.changed);
}

/* A command may also have changed the disk through a service, such as a database. */
void idle_note_call_ended(Instance *instance)
{
    const Api__Template *spec = instance->assignment->spec;
    if (spec->snapshot_every_ms != NEVER_MS &&
        (spec->n_services || instance_count_writes(instance) != instance->stored_writes))
        instance->idle.save_changes_at = deadline_in(QUIET_AFTER_CALL_MS);
}

/* ---- The watcher */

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

/* While the node has frozen it for reasons of its own, it counts as it last did. */
static void sample_cpu(Watch *watch)
{
    Instance *instance = watch->instance;
    const Cgroups *cgroups = instance->node->host->cgroups;
    int64_t now = g_get_monotonic_time();
    if (now - watch->sampled_at < watch->tick_ms * 1000 / 2)
        return;
    uint64_t cpu_us = cgroup_cpu_us(cgroups, instance->id);
    uint64_t services_us = services_cpu_us(instance);
    double elapsed_us = (double)(now - watch->sampled_at);
    instance->idle.cpu = (double)(cpu_us - MIN(cpu_us, watch->cpu_us)) / elapsed_us;
    double share =
        instance->idle.cpu - (double)(services_us - MIN(services_us, watch->services_us)) / elapsed_us;
    if (!instance->node->fenced && instance_check_usable(instance, NULL))
        watch->is_computing = !instance->idle.dozing && is_busy_share(instance, share);
    if (watch->is_computing && instance->idle.worked_at < watch->sampled_at && !is_working(instance))
        instance->idle.computed_alone_at = now;
    watch->cpu_us = cpu_us;
    watch->services_us = services_us;
    watch->sampled_at = now;
}

void idle_look_for_commands(Instance *instance)
{
    unsigned known = instance->idle.detachments;
    if (known && !commands_are_running(instance->folder) && instance->idle.detachments == known) {
        instance->idle.detachments = 0;
        idle_note_call_ended(instance);
    }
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
    if (instance->idle.worked_at < since && !is_working(instance))
        instance->idle.wrote_alone_at = watch->writes_read_at;
    return TRUE;
}

/* The bridge is asked only when its answer can matter. */
static void look_for_activity(Watch *watch)
{
    Instance *instance = watch->instance;
    Idle *idle = &instance->idle;
    sample_cpu(watch);
    if (has_written(watch) || watch->is_computing || is_working(instance))
        idle_stir(instance);
    idle_look_for_commands(instance);
    if (!idle->crowded_out &&
        !has_been_idle(instance, MIN(watch->spec->idle->freeze_ms, watch->spec->idle->hibernate_ms)))
        return;
    int64_t quiet_ms = network_quiet_ms(instance->node->network, instance->id);
    if (quiet_ms < (g_get_monotonic_time() - idle->active_at) / 1000 - 1) {
        idle->active_at = deadline_in(-quiet_ms);
        idle->is_leaving = idle->crowded_out = FALSE;
    }
}

/* FALSE if a hibernation would fail too. That needs no room on the node. */
static gboolean save(Watch *watch)
{
    g_autoptr(GError) error = NULL;
    Idle *idle = &watch->instance->idle;
    int64_t start = g_get_monotonic_time();
    idle->save_changes_at = 0;
    watch->may_have_changed = !idle->dozing;
    watch->may_have_changed |= !(watch->must_save ? upload_now : upload_if_changed)(watch->instance, &error);
    watch->must_save = FALSE;
    watch->save_at = deadline_in((int64_t)watch->spec->snapshot_every_ms);
    if (error)
        idle->save_changes_at = deadline_in(
            CLAMP(RETRY_FACTOR * (g_get_monotonic_time() - start) / 1000, RETRY_LEAST_MS, RETRY_MOST_MS));
    idle_note_snapshot(watch->instance, error);
    return !error || error_is(error, ERR_EXHAUSTED);
}

static gboolean is_due_to_leave(const Watch *watch)
{
    return watch->instance->idle.crowded_out ||
           has_been_idle(watch->instance, watch->spec->idle->hibernate_ms);
}

/* The disk is stored while the runner can still be thawed, so that a message which comes during the
 * hibernation waits for little, and a store that is away costs no restart. */
static void ask_to_leave(Watch *watch)
{
    Instance *instance = watch->instance;
    gboolean is_ready = !watch->may_have_changed || save(watch);
    look_for_activity(watch);
    watch->ask_at = is_due_to_leave(watch) ? deadline_in(ASK_AGAIN_MS) : 0;
    if (is_ready && is_due_to_leave(watch)) {
        instance->idle.is_leaving = TRUE;
        idle_report(instance);
    }
}

static int64_t next_save(const Watch *watch)
{
    int64_t early = watch->instance->idle.save_changes_at;
    return MIN(watch->may_have_changed ? watch->save_at : FOREVER, early ? early : FOREVER);
}

static void check_disk(Instance *instance)
{
    g_autoptr(GError) error = NULL;
    if (instance->volume && !volume_check(instance->volume, &error))
        repair_if_damaged(instance, error);
}

/* Returns when to look again. */
static int64_t look(Watch *watch)
{
    Instance *instance = watch->instance;
    Idle *idle = &instance->idle;
    gboolean was_dozing = idle->dozing;
    if (idle->save_is_due) {
        idle->save_is_due = FALSE;
        watch->must_save = watch->may_have_changed = TRUE;
        watch->save_at = MIN(watch->save_at, deadline_in(SAVE_SOON_MS));
    }
    check_disk(instance);
    look_for_activity(watch);
    set_dozing(instance, has_been_idle(instance, watch->spec->idle->freeze_ms));
    if (deadline_passed(next_save(watch)))
        save(watch);
    if (!is_due_to_leave(watch))
        watch->ask_at = 0;
    else if (deadline_passed(watch->ask_at))
        ask_to_leave(watch);

    /* One more look after a freeze finds a connection that was just being made. */
    int64_t save_at = next_save(watch);
    if (!was_dozing || !idle->dozing || idle->save_is_due)
        return MIN(deadline_in(watch->tick_ms), save_at);
    return MIN(watch->ask_at ? watch->ask_at
                             : idle->active_at + (int64_t)watch->spec->idle->hibernate_ms * 1000,
               save_at);
}

static void keep_watching(void *arg)
{
    Instance *instance = arg;
    const Api__Template *spec = instance->assignment->spec;
    Watch watch = { instance,
                    spec,
                    CLAMP((int64_t)MIN(spec->idle->freeze_ms, spec->idle->hibernate_ms) / 4, 25, 1000),
                    .writes = instance_count_writes(instance),
                    .sampled_at = g_get_monotonic_time(),
                    .save_at = deadline_in((int64_t)spec->snapshot_every_ms),
                    .may_have_changed = TRUE };
    for (int64_t next = MIN(deadline_in(watch.tick_ms), watch.save_at), seen = 0;; next = look(&watch)) {
        cond_wait(&instance->idle.changed, next);
        if (coro_cancelled())
            return;
        watch.may_have_changed |= !instance->idle.dozing || instance->idle.active_at != seen;
        seen = instance->idle.active_at;
    }
}

void idle_start(Instance *instance, gboolean announce)
{
    Idle *idle = &instance->idle;
    g_clear_pointer(&idle->problem, g_free);
    idle_stir(instance);
    idle->report_is_due = FALSE;
    idle->settled_until = idle->computed_alone_at = idle->wrote_alone_at = idle->save_changes_at = 0;
    idle->worked_at = deadline_in(STARTING_MS);
    idle->detachments = announce; /* A sandbox that has run before may have some. */
    idle->watcher = coro_start(keep_watching, instance);
    if (announce || !instance_check_usable(instance, NULL))
        idle_report(instance);
}

void idle_stop(Instance *instance)
{
    Coro *watcher = g_steal_pointer(&instance->idle.watcher);
    if (watcher)
        coro_stop(watcher);
    set_dozing(instance, FALSE);
}
