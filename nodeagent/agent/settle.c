#include "nodeagent/agent/settle.h"

#include "nodeagent/agent/idle.h"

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
    [BUSY_WITH_NETWORK] = "it is using the network",
};

static Busy find_work(const Instance *instance)
{
    if (instance->assignment->is_swapping)
        return BUSY_WITH_SWAP;
    if (instance->idle.computed_alone_at && !instance->idle.dozing &&
        instance->idle.computed_alone_at > deadline_in(-QUIET_MS))
        return BUSY_WITH_CPU;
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

const char *settle_instance(Instance *instance, gboolean only_look)
{
    int64_t deadline = deadline_in(PATIENCE_MS);
    idle_look_for_commands(instance);
    Busy busy = await_pause(instance, only_look, deadline);
    if (!busy && !instance->idle.dozing && !settle_holds(instance))
        busy = look_for_background_work(instance);
    if (!busy)
        busy = await_pause(instance, only_look, deadline);
    if (!only_look) {
        keep_inputs_back(instance, busy <= BUSY_WITH_INPUT);
        instance->idle.settled_until = busy ? 0 : deadline_in(HOLD_MS);
    }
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
