#include "nodeagent/agent/running/services.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "nodeagent/agent/instance/instance_internal.h"
#include "nodeagent/calls/services.h"
#include "nodeagent/sandbox/processes.h"

/* How long init is given to answer, and to start or reap a service's supervisor. */
#define INIT_TIMEOUT_MS 2000
#define LONGEST_POLL_MS 25
/* A failing service changes the runner's record at most this often. */
#define REPORT_PAUSE_MS 1000
#define PROBLEM_OUTPUT_BYTES 300

/* ---- The progress of a stop. It is kept in the services' note, so it outlives the agent and ends with the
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

static Progress progress_load(const Instance *instance)
{
    Progress progress = { 0 };
    sandbox_read_note(sandbox_services(instance->sandbox), &progress, sizeof progress);
    return progress;
}

static void progress_save(const Instance *instance, Progress *progress, Phase phase)
{
    progress->phase = phase;
    sandbox_write_note(sandbox_services(instance->sandbox), progress, sizeof *progress);
}

/* ---- Stopping. It is done from the host, so it needs no help from init. */

typedef struct {
    guint supervisors, others, daemons; /* The daemons are among the others, and have no supervisor. */
} Census;

static Census take_census(const Instance *instance)
{
    g_autoptr(GArray) processes = processes_list_services(instance->sandbox);
    Census census = { 0 };
    for (guint i = 0; i < processes->len; i++) {
        const ServiceProcess *process = &g_array_index(processes, ServiceProcess, i);
        census.supervisors += process->supervisor == process->pid;
        census.others += process->supervisor != process->pid;
        census.daemons += !process->supervisor;
    }
    return census;
}

static guint count_services(ServiceSet services)
{
    return __builtin_popcount(services);
}

/* A service that has just been started may not be listed yet. A daemon comes from a service that
 * has exited with 0, and nothing tells from which, so then all of those are to run again. */
static ServiceSet find_services_to_restart(const Instance *instance)
{
    int64_t deadline = deadline_in(INIT_TIMEOUT_MS), pause_ms = 1;
    for (;;) {
        g_autoptr(GError) error = NULL;
        ServiceStates states;
        if (!services_read_states(instance->folder, deadline_in(INIT_TIMEOUT_MS), &states, &error))
            return ~(ServiceSet)0;
        Census census = take_census(instance);
        if (census.supervisors >= count_services(states.running) || deadline_passed(deadline) ||
            !coro_back_off(&pause_ms, LONGEST_POLL_MS))
            return states.running | (census.daemons ? states.succeeded : 0);
    }
}

/* The caller thaws the services. While they are frozen no process can fork, so none misses the signal, and
 * those that a handler starts do not get it. A stopped supervisor starts nothing again. */
static void freeze_and_signal(const Instance *instance)
{
    const Sandbox *services = sandbox_services(instance->sandbox);
    g_autoptr(GError) error = NULL;
    if (!sandbox_set_frozen(services, TRUE, &error) || !sandbox_await_frozen(services, &error))
        log_runner(warning, instance->assignment->name, "stop the services: %s", error->message);
    processes_terminate_services(instance->sandbox);
}

static gboolean await_end(Instance *instance)
{
    int64_t deadline = deadline_in((int64_t)instance->node->config->grace_ms), pause_ms = 1;
    while (take_census(instance).others) {
        activity_note(instance); /* The sandbox is not to be frozen as idle meanwhile. */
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

/* Only init knows which supervisor is whose. So the supervisors of the services that have ended are killed
 * first, and the services that init then still has are the ones that have not ended. */
static void name_survivors(const Instance *instance, GPtrArray *names)
{
    guint busy_supervisors = processes_kill_idle_supervisors(instance->sandbox);
    int64_t deadline = deadline_in(INIT_TIMEOUT_MS), pause_ms = 1;
    ServiceStates states = { .running = ~(ServiceSet)0 };
    g_autoptr(GError) error = NULL;
    while (services_read_states(instance->folder, deadline_in(INIT_TIMEOUT_MS), &states, &error) &&
           count_services(states.running) > busy_supervisors && !deadline_passed(deadline) &&
           coro_back_off(&pause_ms, LONGEST_POLL_MS))
        ;
    add_names(names, instance, states.running);
    g_ptr_array_extend_and_steal(names, processes_list_daemons(instance->sandbox));
}

/* Goes on from any phase. If it is cancelled, the services keep their grace, and the next call goes on. */
static void finish_stop(Instance *instance, Progress *progress, GPtrArray *killed)
{
    g_autoptr(GError) error = NULL;
    if (progress->phase == PHASE_SIGNALLING) {
        freeze_and_signal(instance);
        progress_save(instance, progress, PHASE_WAITING);
    }
    if (progress->phase != PHASE_WAITING)
        return;
    gboolean is_thawed = sandbox_set_frozen(sandbox_services(instance->sandbox), FALSE, &error);
    if (is_thawed && !await_end(instance)) {
        if (coro_cancelled())
            return;
        name_survivors(instance, killed);
    }
    if (is_thawed && sandbox_kill(sandbox_services(instance->sandbox), &error))
        progress_save(instance, progress, PHASE_STOPPED);
    else
        log_runner(error, instance->assignment->name, "stop the services: %s", error->message);
}

static void stop_watching(Instance *instance)
{
    if (instance->services.watcher)
        coro_cancel(g_steal_pointer(&instance->services.watcher));
    instance->report.service_problem = NULL;
}

GPtrArray *services_stop(Instance *instance)
{
    GPtrArray *killed = g_ptr_array_new_with_free_func(g_free);
    if (!instance->assignment->spec->n_services)
        return killed;
    g_autoptr(Held) held = lock_take(&instance->services.stopping);
    stop_watching(instance);
    if (!instance_is_usable(instance)) {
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
        instance->report.service_problem = problem = describe_failures(failures);
        if (g_strcmp0(earlier, problem) != 0)
            report_send_soon(instance);
        goes_on = link_receive(link, FOREVER, &(LinkFrame){ 0 }, &error) && coro_sleep(REPORT_PAUSE_MS);
    }
    if (services->watcher != coro_self())
        return;
    services->watcher = NULL;
    instance->report.service_problem = NULL;
    if (problem)
        report_send_soon(instance);
}

/* ---- Starting */

/* A stop that was cut short is finished first: a service that has had its signal cannot simply go on. */
static Progress end_stop(Instance *instance)
{
    g_autoptr(Held) held = lock_take(&instance->services.stopping);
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
            !service_restart(instance->folder, instance->assignment, instance->sandbox, i,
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
         !services_start(instance->folder, instance->assignment, instance->sandbox, &error)) &&
        !coro_cancelled())
        log_runner(warning, instance->assignment->name, "start the services: %s", error->message);
    if (!instance->services.watcher)
        instance->services.watcher = coro_spawn(watch_failures, instance_acquire(instance));
}
