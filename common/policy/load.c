#include "common/policy/load.h"

#include <math.h>

static uint64_t thousandths(double cores)
{
    return cores > 0 ? (uint64_t)llround(MIN(cores, 1e12) * 1000) : 0;
}

Load load_of(const Api__Resources *resources)
{
    return (Load){ { 1, thousandths(resources->cpu), resources->memory_bytes, resources->disk_bytes } };
}

Load load_read(const Api__Load *message)
{
    if (!message)
        return (Load){ 0 };
    return (
        Load){ { message->runners, thousandths(message->cpu), message->memory_bytes, message->disk_bytes } };
}

Api__Load *load_describe(Load load, Arena *arena)
{
    Api__Load *message = message_new(arena, &api__load__descriptor);
    message->runners = load.of[LOAD_RUNNERS];
    message->cpu = (double)load.of[LOAD_CPU] / 1000;
    message->memory_bytes = load.of[LOAD_MEMORY];
    message->disk_bytes = load.of[LOAD_DISK];
    return message;
}

Load load_plus(Load a, Load b)
{
    for (LoadKind kind = 0; kind < LOAD_KINDS; kind++)
        a.of[kind] += b.of[kind];
    return a;
}

Load load_minus(Load a, Load b)
{
    for (LoadKind kind = 0; kind < LOAD_KINDS; kind++)
        a.of[kind] -= b.of[kind];
    return a;
}

unsigned load_excess(Load load, Load limit)
{
    unsigned kinds = 0;
    for (LoadKind kind = 0; kind < LOAD_KINDS; kind++)
        if (limit.of[kind] && load.of[kind] > limit.of[kind])
            kinds |= 1U << kind;
    return kinds;
}

char *load_name_kinds(unsigned kinds, Arena *arena)
{
    static const char *const names[LOAD_KINDS] = { "runners", "cpu", "memory", "disk" };
    char *text = "";
    for (LoadKind kind = 0; kind < LOAD_KINDS; kind++) {
        const char *joint = kinds >> kind == 1 ? " and " : ", ";
        if (kinds & 1U << kind)
            text = arena_printf(arena, "%s%s%s", text, *text ? joint : "", names[kind]);
    }
    return text;
}

double load_share(Load load, Load capacity)
{
    double share = 0;
    for (LoadKind kind = 0; kind < LOAD_KINDS; kind++)
        if (capacity.of[kind])
            share = MAX(share, (double)load.of[kind] / (double)capacity.of[kind]);
    return share;
}
