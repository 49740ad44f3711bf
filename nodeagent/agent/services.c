#include "nodeagent/agent/services.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "nodeagent/agent/idle.h"
#include "nodeagent/host/processes.h"
#include "nodeagent/visits/services.h"

/* How long init is given to answer, and to start or reap a service's shepherd. */
#define INIT_PATIENCE_MS 2000
#define LONGEST_POLL_MS 25
/* A failing service changes the runner's record at most this often. */
#define REPORT_PAUSE_MS 1000
#define PROBLEM_OUTPUT_BYTES 300

/* ---- The progress of a stop. It is kept on the services' cgroup, so it outlives the agent and ends with the
 * sandbox. */

typedef enum {
    PHASE_RUNNING,
    PHASE_SIGNALLING,
    PHASE_WAITING,
    PHASE_STOPPED,
} Phase;

typedef struct {
    uint32_t phase;
    uint32_t generation; /* How many stops there have been. */
    ServiceSet to_restart;
} Progress;

static const Cgroups *cgroups_of(const Instance *instance)
{
    return instance->node->host->cgroups;
}

static Progress progress_load(const Instance *instance)
{
    g_autofree char *cgroup = cgroup_of_services(instance->id);
    Progress progress = { 0 };
    cgroup_read_note(cgroups_of(instance), cgroup, &progress, sizeof progress);
    return progress;
}

static void progress_save(const Instance *instance, Progress *progress, Phase phase)
{
    g_autofree char *cgroup = cgroup_of_services(instance->id);
    progress->phase = phase;
    cgroup_write_note(cgroups_of(instance), cgroup, progress, sizeof *progress);
}

/* ---- Stopping. It is done from the host, so it needs no help from init. */

typedef struct {
    guint shepherds, others, daemons; /* The daemons are among the others, and have no shepherd. */
} Census;

static Census take_census(const Instance *instance)
{
    g_autoptr(GArray) processes = processes_list_services(cgroups_of(instance), instance->id);
    Census census = { 0 };
    for (guint i = 0; i < processes->len; i++) {
        const ServiceProcess *process = &g_array_index(processes, ServiceProcess, i);
        census.shepherds += process->shepherd == process->pid;
        census.others += process->shepherd != process->pid;
        census.daemons += !process->shepherd;
    }
    return census;
}

static guint count_services(ServiceSet services)
{
    return __builtin_popcount(services);
}

/* A service that has just been started may not have joined the cgroup yet. A daemon comes from a service that
 * has exited with 0, and nothing tells from which, so then all of those are to run again. */
static ServiceSet find_services_to_restart(const Instance *instance)
{
    int64_t deadline = deadline_in(INIT_PATIENCE_MS), pause_ms = 1;
    for (;;) {
        g_autoptr(GError) error = NULL;
        ServiceStates states;
        if (!services_read_states(instance->folder, deadline_in(INIT_PATIENCE_MS), &states, &error))
            return ~(ServiceSet)0;
        Census census = take_census(instance);
        if (census.shepherds >= count_services(states.running) || deadline_passed(deadline) ||
            !coro_back_off(&pause_ms, LONGEST_POLL_MS))
            return states.running | (census.daemons ? states.succeeded : 0);
    }
}

/* The caller thaws the cgroup. While it is frozen no process can fork, so none misses the signal, and those
 * that a handler starts do not get it. A stopped shepherd starts nothing again. */
static void freeze_and_signal(const Instance *instance, const char *cgroup)
{
    const Cgroups *cgroups = cgroups_of(instance);
    g_autoptr(GError) error = NULL;
    if (!cgroup_set_frozen(cgroups, cgroup, TRUE, &error) || !cgroup_await_frozen(cgroups, cgroup, &error))
        log_runner(warning, instance->assignment->name, "stop the services: %s", error->message);
    processes_terminate_services(cgroups, instance->id);
}

static gboolean await_end(Instance *instance)
{
    int64_t deadline = deadline_in((int64_t)instance->node->config->grace_ms), pause_ms = 1;
    while (take_census(instance).others) {
        idle_stir(instance); /* The sandbox is not to be frozen as idle meanwhile. */
        if (deadline_passed(deadline) || !coro_back_off(&pause_ms, LONGEST_POLL_MS))
            return FALSE;
    }
    return TRUE;
}

static void add_names(GPtrArray *names, const Instance *instance, ServiceSet services)
{
    const Api__Template *spec = instance->assignment->spec;
    for (size_t i = 0; i < spec->n_services; i++) {
        if (!(services & service_bit(i)))
            continue;
        g_autoptr(GString) line = g_string_new(NULL);
        g_string_printf(line, SERVICE_PREFIX "%zu:", i + 1);
        for (size_t word = 0; word < spec->services[i]->n_command; word++)
            g_string_append_printf(line, " %s", spec->services[i]->command[word]);
        g_ptr_array_add(names, text_printable(line->str, MIN(line->len, PROCESS_LINE_BYTES)));
    }
}

/* Only init knows which shepherd is whose. So the shepherds of the services that have ended are killed first,
 * and the services that init then still has are the ones that have not ended. */
static void name_survivors(const Instance *instance, GPtrArray *names)
{
    guint busy_shepherds = processes_kill_idle_shepherds(cgroups_of(instance), instance->id);
    int64_t deadline = deadline_in(INIT_PATIENCE_MS), pause_ms = 1;
    ServiceStates states = { .running = ~(ServiceSet)0 };
    g_autoptr(GError) error = NULL;
    while (services_read_states(instance->folder, deadline_in(INIT_PATIENCE_MS), &states, &error) &&
           count_services(states.running) > busy_shepherds && !deadline_passed(deadline) &&
           coro_back_off(&pause_ms, LONGEST_POLL_MS))
        ;
    add_names(names, instance, states.running);
    g_ptr_array_extend_and_steal(names, processes_list_daemons(cgroups_of(instance), instance->id));
}

/* Goes on from any phase. If it is cancelled, the services keep their grace, and the next call goes on. */
static void finish_stop(Instance *instance, Progress *progress, GPtrArray *killed)
{
    g_autofree char *cgroup = cgroup_of_services(instance->id);
    g_autoptr(GError) error = NULL;
    if (progress->phase == PHASE_SIGNALLING) {
        freeze_and_signal(instance, cgroup);
        progress_save(instance, progress, PHASE_WAITING);
    }
    if (progress->phase != PHASE_WAITING)
        return;
    gboolean is_thawed = cgroup_set_frozen(cgroups_of(instance), cgroup, FALSE, &error);
    if (is_thawed && !await_end(instance)) {
        if (coro_cancelled())
            return;
        name_survivors(instance, killed);
    }
    if (is_thawed && cgroup_kill(cgroups_of(instance), cgroup, &error))
        progress_save(instance, progress, PHASE_STOPPED);
    else
        log_runner(error, instance->assignment->name, "stop the services: %s", error->message);
}

static void stop_watching(Instance *instance)
{
    if (instance->services.watcher)
        coro_cancel(g_steal_pointer(&instance->services.watcher));
    instance->services.problem = NULL;
}

GPtrArray *services_stop(Instance *instance)
{
    GPtrArray *killed = g_ptr_array_new_with_free_func(g_free);
    if (!instance->assignment->spec->n_services)
        return killed;
    g_autoptr(Held) turn = lock_take(&instance->services.stopping);
    stop_watching(instance);
    if (!instance_check_usable(instance, NULL)) {
        add_names(killed, instance, take_census(instance).others ? ~(ServiceSet)0 : 0);
        return killed;
    }
    Progress progress = progress_load(instance);
    if (progress.phase == PHASE_RUNNING) {
        progress.to_restart |= find_services_to_restart(instance);
        if (coro_cancelled())
            return killed;
        progress.generation++;
        progress_save(instance, &progress, PHASE_SIGNALLING);
    }
    finish_stop(instance, &progress, killed);
    return killed;
}

/* ---- Failures */

/* NULL if no service fails. The count of failures is left out, since each new text is a write to etcd. */
static char *describe_failures(Api__ServiceFailure *const *failures)
{
    g_autoptr(GString) text = g_string_new(NULL);
    guint others = 0;
    for (size_t i = 0; i < LIMIT_SERVICES; i++) {
        if (!failures[i])
            continue;
        if (text->len) {
            others++;
            continue;
        }
        const char *output = g_strstrip(failures[i]->output);
        g_autofree char *line = text_printable(output, strlen(output));
        const char *tail = line + strlen(line) - MIN(strlen(line), PROBLEM_OUTPUT_BYTES);
        tail = tail == line ? line : g_utf8_find_next_char(tail, NULL);
        g_string_printf(text, SERVICE_PREFIX "%zu fails at every start, with status %d%s%s", i + 1,
                        failures[i]->status, *tail ? ": " : " and no output", tail);
    }
    if (others)
        g_string_append_printf(text, " (%u more of its services %s too)", others,
                               others > 1 ? "fail" : "fails");
    return text->len ? g_strdup(text->str) : NULL;
}

/* Each round has a connection of its own, so no stale answers pile up during the pause. The init of the first
 * release refuses the request, which ends the watch. */
static void watch_failures(void *arg)
{
    g_autoptr(Instance) instance = arg;
    Services *services = &instance->services;
    g_autofree char *problem = NULL;
    for (gboolean goes_on = TRUE; goes_on;) {
        g_autoptr(Arena) arena = arena_new();
        g_autoptr(GError) error = NULL;
        g_autoptr(Link) link = link_ask(instance->folder, WIRE_WATCH_FAILURES, NO_BINARY, &error);
        Api__ServiceFailure **failures = link ? services_receive_failures(link, arena, &error) : NULL;
        if (!failures || coro_cancelled())
            break;
        g_autofree char *earlier = problem;
        services->problem = problem = describe_failures(failures);
        if (g_strcmp0(earlier, problem) != 0)
            idle_report(instance);
        goes_on = link_receive(link, FOREVER, &(LinkFrame){ 0 }, &error) && coro_sleep(REPORT_PAUSE_MS);
    }
    if (services->watcher != coro_self())
        return;
    services->watcher = NULL;
    services->problem = NULL;
    if (problem)
        idle_report(instance);
}

const char *services_describe_failure(const Instance *instance)
{
    return instance->services.problem ? instance->services.problem : "";
}

/* ---- Starting */

/* A stop that was cut short is finished first: a service that has had its signal cannot simply go on. */
static Progress end_stop(Instance *instance)
{
    g_autoptr(Held) turn = lock_take(&instance->services.stopping);
    g_autoptr(GPtrArray) killed = g_ptr_array_new_with_free_func(g_free);
    Progress progress = progress_load(instance);
    finish_stop(instance, &progress, killed);
    for (guint i = 0; i < killed->len; i++)
        log_runner(warning, instance->assignment->name, "killed after its grace: %s",
                   (char *)killed->pdata[i]);
    if (progress.phase == PHASE_STOPPED)
        progress_save(instance, &progress, PHASE_RUNNING);
    return progress;
}

static gboolean restart_stopped(Instance *instance, GError **error)
{
    Progress progress = end_stop(instance);
    if (progress.phase != PHASE_RUNNING || !progress.to_restart)
        return coro_check(error);
    for (size_t i = 0; i < instance->assignment->spec->n_services; i++)
        if (progress.to_restart & service_bit(i) &&
            !service_restart(instance->folder, instance->assignment, cgroups_of(instance), i,
                             progress.generation, error))
            return FALSE;
    progress.to_restart = 0;
    if (progress_load(instance).generation == progress.generation)
        progress_save(instance, &progress, PHASE_RUNNING);
    return TRUE;
}

void services_keep_running(Instance *instance)
{
    g_autoptr(GError) error = NULL;
    if (!instance->assignment->spec->n_services)
        return;
    if ((!restart_stopped(instance, &error) ||
         !services_start(instance->folder, instance->assignment, cgroups_of(instance), &error)) &&
        !coro_cancelled())
        log_runner(warning, instance->assignment->name, "start the services: %s", error->message);
    if (!instance->services.watcher)
        instance->services.watcher = coro_spawn(watch_failures, g_rc_box_acquire(instance));
}
