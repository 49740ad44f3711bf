/* Virtual time, chance, and the processes that live in them. This replaces the event loop and the clocks at
 * link time, so the real coroutines of many processes take turns in one thread, in an order that the seed
 * decides. */
#pragma once
#include "common/loop/sync.h"

#define MS 1000L
#define SECONDS (1000 * MS)

typedef struct {
    const char *name;
    gboolean is_dead, is_silent; /* The second, if its machine has gone too. */
    int64_t paused_until, mute_until, deaf_until, waits_for_name_until;
    GQueue calls; /* See wire.h. */
} Process;

typedef struct {
    int64_t now;
    Process *current;
    gboolean is_stormy; /* Messages are delayed, lost and repeated. */
    gboolean is_verbose;
    uint32_t seed;
    uint64_t steps, trace;
} World;

extern World world;

Process *process_new(const char *name);
void world_spawn(Process *process, LoopFunc func, void *arg);
/* Calls `func` outside any coroutine, unless the process is dead by then. */
void world_at(int64_t time, Process *process, LoopFunc func, void *arg);
G_GNUC_NORETURN void world_run(void);

gboolean chance(double probability);
int64_t between(int64_t least, int64_t most);
/* When a message that is sent now arrives. Either process may be NULL, for a service. */
int64_t world_arrival(const Process *from, const Process *to);

/* Adds to the trace, by which two runs are compared. */
void world_trace(const char *text);
/* Counts an occurrence, for the summary. */
void world_count(const char *what);
G_GNUC_NORETURN void world_succeed(void);
G_GNUC_NORETURN void world_fail(const char *format, ...) G_GNUC_PRINTF(1, 2);
#define promise(condition, ...) ((condition) ? (void)0 : world_fail(__VA_ARGS__))
