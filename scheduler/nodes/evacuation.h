/* Takes one runner off a node that is being drained. All that it does can be done again from the start. */
#pragma once
#include "common/policy/load.h"
#include "scheduler/state/runners/handle.h"

/* What the evacuations of one node share. */
typedef struct {
    SchedulerContext *context;
    const char *node;
    Semaphore slots;
    gboolean is_forcing;
    GHashTable *evacuations; /* By runner id. */
    uint32_t moved, hibernated, forced;
    Cond changed;
} NodeDrain;

typedef struct {
    NodeDrain *node_drain;
    RunnerHandle *handle;
    char *id;
    Coro *coro;
    char *blocker;     /* Why the runner is still on the node. */
    char *destination; /* The node that it is to move to, or NULL. */
    Load load;
    int64_t copy_at;
    gboolean was_busy, was_forced;
    gboolean is_stuck; /* Even force has failed. */
    gboolean is_over;
} Evacuation;

Evacuation *evacuation_start(NodeDrain *node_drain, const char *tenant, const char *name, const char *id);
/* Yields until the evacuation has stopped, and frees it. */
void evacuation_stop(Evacuation *evacuation);

/* Yields. Asks the node to quiesce the runner, and returns what the runner is busy with, or an empty string.
 * With `only_look` the runner is left undisturbed. */
const char *evacuation_quiesce(const SchedulerContext *context, const Stored__Runner *runner,
                               gboolean only_look, Arena *arena, GError **error);
