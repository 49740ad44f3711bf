#include "nodeagent/agent/instance/quiesce.h"

#include "common/base/log.h"
#include "nodeagent/agent/instance/instance_internal.h"
#include "nodeagent/sandbox/processes.h"
#include "proto/limits.h"

#define TIMEOUT_MS 500
#define LOOK_MS 20
/* Long enough for a scheduler to ask again, or to order the hibernation. */
#define HOLD_MS 3000
#define SAMPLE_MS 250
/* Background work may pause for this long without counting as over. */
#define QUIET_MS 5000

typedef enum {
    BUSY_WITH_NOTHING,
    /* These two often end soon. */
    BUSY_WITH_INPUT,
    BUSY_WITH_CALL,
    BUSY_WITH_HOLD,
    BUSY_WITH_COMMAND,
    BUSY_WITH_SWAP,
    BUSY_WITH_CPU,
    BUSY_WITH_WRITES,
    BUSY_WITH_NETWORK,
} Busy;

static const char *const reasons[] = {
    [BUSY_WITH_NOTHING] = "",
    [BUSY_WITH_INPUT] = "it is in a turn",
    [BUSY_WITH_CALL] = "a command, a copy or a forward is open",
    [BUSY_WITH_HOLD] = "its process holds it awake",
    [BUSY_WITH_COMMAND] = "a detached command is running",
    [BUSY_WITH_SWAP] = "its code is being swapped",
    [BUSY_WITH_CPU] = "its processes are computing",
    [BUSY_WITH_WRITES] = "its processes are writing to the disk",
    [BUSY_WITH_NETWORK] = "it is using the network",
};

static gboolean is_recent(const Instance *instance, int64_t time)
{
    return time && !instance_is_idle_frozen(instance) && time > deadline_in(-QUIET_MS);
}

static Busy find_work(const Instance *instance)
{
    if (instance->assignment->is_swapping)
        return BUSY_WITH_SWAP;
    if (is_recent(instance, instance->activity.computed_alone_at))
        return BUSY_WITH_CPU;
    if (is_recent(instance, instance->activity.wrote_alone_at))
        return BUSY_WITH_WRITES;
    if (instance->session.input_in_hand)
        return BUSY_WITH_INPUT;
    if (instance->session.is_held)
        return BUSY_WITH_HOLD;
    if (instance->activity.detachments)
        return BUSY_WITH_COMMAND;
    return instance->activity.open_calls ? BUSY_WITH_CALL : BUSY_WITH_NOTHING;
}

static void keep_inputs_back(Instance *instance, gboolean keeps)
{
    instance->session.closed_until = keeps ? deadline_in(HOLD_MS) : 0;
    if (!keeps)
        cond_broadcast(&instance->session.changed);
}

static Busy await_pause(Instance *instance, gboolean only_look, int64_t deadline)
{
    for (;;) {
        Busy busy = find_work(instance);
        if (only_look)
            return busy;
        keep_inputs_back(instance, busy <= BUSY_WITH_INPUT);
        if (!busy || busy > BUSY_WITH_CALL || deadline_passed(deadline) || coro_cancelled())
            return busy;
        cond_wait(&instance->activity.noted, deadline_in(LOOK_MS));
    }
}

/* Work that no input or command stands for shows only in its use of the CPU and the network. Calls would
 * blur that, so they wait. An input that comes meanwhile ends the look: a runner that is in steady use moves.
 */
static Busy look_for_background_work(Instance *instance)
{
    int64_t start = g_get_monotonic_time(), end = instance->activity.sampled_until = deadline_in(SAMPLE_MS);
    uint64_t cpu_us = activity_cpu_us(instance);
    while (!instance->session.input_waits && !find_work(instance) &&
           cond_wait(&instance->activity.noted, end))
        ;
    instance->activity.sampled_until = 0;
    if (coro_cancelled()) /* The sample was cut short, so the runner must not count as quiesced. */
        return BUSY_WITH_CPU;
    if (!deadline_passed(end))
        return find_work(instance);
    if (activity_is_computing(instance, cpu_us, start))
        return BUSY_WITH_CPU;
    return network_quiet_ms(instance->node->network, instance->id) < SAMPLE_MS ? BUSY_WITH_NETWORK
                                                                               : BUSY_WITH_NOTHING;
}

GPtrArray *quiesce_list_processes(const Instance *instance)
{
    g_autoptr(GError) error = NULL;
    guint count = 0;
    GPtrArray *lines = processes_list_others(instance->sandbox, &count, &error);
    if (!lines) {
        log_runner(warning, instance->assignment->name, "list its processes: %s", error->message);
        return g_ptr_array_new_with_free_func(g_free);
    }
    if (count > LIMIT_ENDED_PROCESSES) {
        g_ptr_array_set_size(lines, LIMIT_ENDED_PROCESSES - 1);
        g_ptr_array_add(lines, g_strdup_printf("and %u more", count - lines->len));
    }
    return lines;
}

/* Processes cannot be carried to another node, so one that would not come back keeps the runner here. */
static const char *describe_other_process(const Instance *instance, Arena *arena)
{
    g_autoptr(GPtrArray) lines = quiesce_list_processes(instance);
    return lines->len
               ? arena_printf(arena, "a process is running in the background: %s", (char *)lines->pdata[0])
               : "";
}

const char *quiesce_instance(Instance *instance, gboolean only_look, Arena *arena)
{
    g_autoptr(GError) frozen = NULL;
    if (instance->session.input_in_hand && !instance_check_usable(instance, &frozen))
        return arena_strdup(arena, frozen->message);
    int64_t deadline = deadline_in(TIMEOUT_MS);
    activity_look_for_commands(instance);
    Busy busy = await_pause(instance, only_look, deadline);
    if (!busy && !instance_is_idle_frozen(instance) && !quiesce_holds(instance))
        busy = look_for_background_work(instance);
    const char *process = busy ? "" : describe_other_process(instance, arena);
    if (!busy && !*process)
        busy = await_pause(instance, only_look, deadline);
    if (!only_look) {
        keep_inputs_back(instance, busy <= BUSY_WITH_INPUT && !*process);
        instance->activity.quiesced_until = busy || *process ? 0 : deadline_in(HOLD_MS);
    }
    return *process ? process : reasons[busy];
}

gboolean quiesce_input(Instance *instance, gboolean *has_input, GError **error)
{
    for (int64_t deadline = deadline_in(TIMEOUT_MS);;
         cond_wait(&instance->activity.noted, deadline_in(LOOK_MS))) {
        keep_inputs_back(instance, TRUE);
        *has_input = instance->session.input_in_hand;
        if (*has_input && !instance_check_usable(instance, error))
            return FALSE;
        if (!*has_input || deadline_passed(deadline) || coro_cancelled())
            return TRUE;
    }
}

const char *quiesce_describe_activity(Instance *instance)
{
    Busy busy = find_work(instance);
    if (!busy && !instance_is_idle_frozen(instance) &&
        network_quiet_ms(instance->node->network, instance->id) < QUIET_MS)
        busy = BUSY_WITH_NETWORK;
    return reasons[busy];
}

gboolean quiesce_holds(const Instance *instance)
{
    return !deadline_passed(instance->activity.quiesced_until) && !find_work(instance);
}

gboolean quiesce_refuses_calls(const Instance *instance)
{
    return quiesce_holds(instance) || !deadline_passed(instance->activity.sampled_until);
}
