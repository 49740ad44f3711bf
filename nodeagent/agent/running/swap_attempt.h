/* One attempt to bring a sandbox to the code that etcd names. From before the sandbox is touched until the
 * swap is over, the assignment's file says is_swapping, and a supervisor that finds that mark asks a
 * scheduler before it runs anything. So a swap that is cut short, a wake with new code and a rollback all
 * take one path. The calls yield. */
#pragma once
#include "nodeagent/agent/instance/instance.h"
#include "nodeagent/runner/session.h"

/* Part of an instance. Schedulers number a runner's swaps. */
typedef struct {
    Lock ordering;           /* Held while a scheduler's order is served. */
    char *mounted;           /* The bundle at /opt/runner, or NULL if that is not known. */
    char *staged;            /* A bundle that is about to be needed, or NULL. */
    uint64_t checked, ended; /* The last swap whose check has passed, and the last that is over. */
    uint64_t in_hand;        /* The swap that the supervisor is working on, or zero. */
    unsigned failures;       /* How often the swap under way has failed for a reason other than its code. */
    Cond finished;
} Swapping;

typedef struct {
    Instance *instance;
    Arena *arena;
    const Cluster__SwapPlan *plan;
    const Stored__Assignment *current, *next;
    Cluster__EndSwapRequest report;
    GByteArray *output;
} Attempt;

/* Never yields. The attempt borrows the plan. */
Attempt *attempt_new(Instance *instance, const Cluster__SwapPlan *plan, GError **error);
void attempt_free(Attempt *attempt);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Attempt, attempt_free)

/* Fetches the new code and runs its check, while the old process goes on. */
gboolean attempt_stage(const Attempt *attempt, GError **error);
/* Tells a scheduler that the swap has failed. */
gboolean attempt_report_failure(Attempt *attempt, const GError *cause, GError **error);

/* For the supervisor, while the assignment is_swapping. If new code is accepted, this lasts as long as its
 * process, and sets `end`. Returns whether the supervisor is to go on without a pause. */
gboolean swap_advance(Instance *instance, SessionEnd *end);
