#include "nodeagent/agent/settle.h"

#include "common/base/log.h"
#include "nodeagent/agent/idle.h"
#include "nodeagent/host/processes.h"
#include "proto/limits.h"

#define PATIENCE_MS 500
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
    BUSY_WITH_VISIT,
    BUSY_WITH_HOLD,
    BUSY_WITH_COMMAND,
    BUSY_WITH_SWAP,
    BUSY_WITH_CPU,
    BUSY_WITH_WRITES,
    BUSY_WITH_NETWORK,
} Busy;

static const char *const reasons[] = {
    [BUSY_WITH_NOTHING] = "",
    [BUSY_WITH_INPUT] = "it has an input in hand",
    [BUSY_WITH_VISIT] = "a command, a copy or a forward is open",
    [BUSY_WITH_HOLD] = "its process holds it awake",
    [BUSY_WITH_COMMAND] = "a detached command is running",
    [BUSY_WITH_SWAP] = "its code is being swapped",
    [BUSY_WITH_CPU] = "its processes are computing",
    [BUSY_WITH_WRITES] = "its processes are writing to the disk",
    [BUSY_WITH_NETWORK] = "it is using the network",
};

static gboolean is_recent(const Instance *instance, int64_t time)
{
    return time && !instance->idle.dozing && time > deadline_in(-QUIET_MS);
}

static Busy find_work(const Instance *instance)
{
    if (instance->assignment->is_swapping)
        return BUSY_WITH_SWAP;
    if (is_recent(instance, instance->idle.computed_alone_at))
        return BUSY_WITH_CPU;
    if (is_recent(instance, instance->idle.wrote_alone_at))
        return BUSY_WITH_WRITES;
    if (instance->seat.input_in_hand)
        return BUSY_WITH_INPUT;
    if (instance->seat.is_held)
        return BUSY_WITH_HOLD;
    if (instance->idle.detachments)
        return BUSY_WITH_COMMAND;
    return instance->idle.visits ? BUSY_WITH_VISIT : BUSY_WITH_NOTHING;
}

static void keep_inputs_back(Instance *instance, gboolean keeps)
{
    instance->seat.closed_until = keeps ? deadline_in(HOLD_MS) : 0;
    if (!keeps)
        cond_broadcast(&instance->seat.changed);
}

static Busy await_pause(Instance *instance, gboolean only_look, int64_t deadline)
{
    for (;;) {
        Busy busy = find_work(instance);
        if (only_look)
            return busy;
        keep_inputs_back(instance, busy <= BUSY_WITH_INPUT);
        if (!busy || busy > BUSY_WITH_VISIT || deadline_passed(deadline) || coro_cancelled())
            return busy;
        cond_wait(&instance->idle.stirred, deadline_in(LOOK_MS));
    }
}

/* Work that no input or command stands for shows only in its use of the CPU and the network. Visits would
 * blur that, so they wait. An input that comes meanwhile ends the look: a runner that is in steady use moves.
 */
static Busy look_for_background_work(Instance *instance)
{
    int64_t start = g_get_monotonic_time(), end = instance->idle.sampled_until = deadline_in(SAMPLE_MS);
    uint64_t cpu_us = idle_cpu_us(instance);
    while (!instance->seat.input_waits && !find_work(instance) && cond_wait(&instance->idle.stirred, end))
        ;
    instance->idle.sampled_until = 0;
    if (coro_cancelled()) /* It has seen nothing, and the next call must not find the runner settled. */
        return BUSY_WITH_CPU;
    if (!deadline_passed(end))
        return find_work(instance);
    if (idle_is_computing(instance, cpu_us, start))
        return BUSY_WITH_CPU;
    return network_quiet_ms(instance->node->network, instance->id) < SAMPLE_MS ? BUSY_WITH_NETWORK
                                                                               : BUSY_WITH_NOTHING;
}

GPtrArray *settle_list_processes(const Instance *instance)
{
    g_autoptr(GError) error = NULL;
    guint count = 0;
    GPtrArray *lines = processes_list_others(instance->node->host->cgroups, instance->id, &count, &error);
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
    g_autoptr(GPtrArray) lines = settle_list_processes(instance);
    return lines->len
               ? arena_printf(arena, "a process is running in the background: %s", (char *)lines->pdata[0])
               : "";
}

const char *settle_instance(Instance *instance, gboolean only_look, Arena *arena)
{
    g_autoptr(GError) frozen = NULL;
    if (instance->seat.input_in_hand && !instance_check_usable(instance, &frozen))
        return arena_strdup(arena, frozen->message);
    int64_t deadline = deadline_in(PATIENCE_MS);
    idle_look_for_commands(instance);
    Busy busy = await_pause(instance, only_look, deadline);
    if (!busy && !instance->idle.dozing && !settle_holds(instance))
        busy = look_for_background_work(instance);
    const char *process = busy ? "" : describe_other_process(instance, arena);
    if (!busy && !*process)
        busy = await_pause(instance, only_look, deadline);
    if (!only_look) {
        keep_inputs_back(instance, busy <= BUSY_WITH_INPUT && !*process);
        instance->idle.settled_until = busy || *process ? 0 : deadline_in(HOLD_MS);
    }
    return *process ? process : reasons[busy];
}

gboolean settle_input(Instance *instance, GError **error)
{
    for (int64_t deadline = deadline_in(PATIENCE_MS);;
         cond_wait(&instance->idle.stirred, deadline_in(LOOK_MS))) {
        keep_inputs_back(instance, TRUE);
        if (!instance->seat.input_in_hand)
            return TRUE;
        if (!instance_check_usable(instance, error) || deadline_passed(deadline) || coro_cancelled())
            return FALSE;
    }
}

const char *settle_describe_activity(Instance *instance)
{
    Busy busy = find_work(instance);
    if (!busy && !instance->idle.dozing && network_quiet_ms(instance->node->network, instance->id) < QUIET_MS)
        busy = BUSY_WITH_NETWORK;
    return reasons[busy];
}

gboolean settle_holds(const Instance *instance)
{
    return !deadline_passed(instance->idle.settled_until) && !find_work(instance);
}

gboolean settle_bars_visits(const Instance *instance)
{
    return settle_holds(instance) || !deadline_passed(instance->idle.sampled_until);
}
