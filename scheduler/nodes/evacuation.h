/* Takes one runner off a node that is being drained. All that it does can be done again from the start. */
#pragma once
#include "common/policy/load.h"
#include "scheduler/state/entry.h"

/* What the evacuations of one node share. */
typedef struct {
    Region *region;
    const char *node;
    Semaphore slots;
    gboolean is_forcing;
    GHashTable *evacuations; /* By runner id. */
    uint32_t moved, hibernated, forced;
    Cond changed;
} Exodus;

typedef struct {
    Exodus *exodus;
    Entry *entry;
    char *id;
    Coro *coro;
    char *blocker;     /* Why it is still there. */
    char *destination; /* Or NULL. */
    Load load;
    int64_t copy_at;
    gboolean was_busy, was_forced;
    gboolean is_stuck; /* Even force has failed. */
    gboolean is_over;
} Evacuation;

Evacuation *evacuation_start(Exodus *exodus, const char *tenant, const char *name, const char *id);
/* Yields. */
void evacuation_stop(Evacuation *evacuation);

/* Yields. What the runner is busy with, or an empty string. With `only_look` it is left undisturbed. */
const char *evacuation_settle(const Region *region, const Stored__Runner *runner, gboolean only_look,
                              Arena *arena, GError **error);
