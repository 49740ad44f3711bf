/* Reads and writes one runner in etcd: its record and its mailbox. Every write for a runner goes through
 * here, and commits only if neither has changed since it was read. That one condition is what protects the
 * epoch, the session and the log's next position. Calls that take an error yield. */
#pragma once
#include "common/loop/sync.h"
#include "scheduler/core/lifecycle.h"
#include "scheduler/core/rights.h"
#include "scheduler/state/context.h"
#include "scheduler/state/runners/strays.h"

/* A runner's record and mailbox at one moment. A view is reference-counted, and never changes. */
typedef struct {
    const Stored__Runner *runner; /* NULL if the name is free. */
    const Stored__Mailbox *mailbox;
    /* What this scheduler has just written, to spare readers a trip to etcd. Either may be NULL. */
    const Stored__EventBatch *last_batch;
    const Stored__Input *front;
    int64_t runner_revision, mailbox_revision;
    Arena *arena;
} RunnerView;

void view_release(RunnerView *view);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RunnerView, view_release)

/* Makes sure that at most one coroutine of this scheduler does each background job for a runner. */
typedef struct {
    gboolean reconciling, reconcile_again, archiving, departing;
} RunnerJobs;

/* One user's access to a runner's name. Every read and write through the handle is held to its scope, in any
 * coroutine: a runner outside the scope is ERR_NOT_FOUND. */
typedef struct {
    SchedulerContext *context;
    const char *tenant, *name;
    AccessScope scope;
    /* The rest is shared by all handles of the name. */
    RunnerJobs *jobs;
    Cond *changed; /* Is broadcast when the runner may have changed. */
    struct RunnerCache *cache;
} RunnerHandle;

/* Yields. Starts the watch that tells open handles of what other schedulers write. */
void runner_handles_follow(SchedulerContext *context);

/* The names must be valid. The runner need not exist. What the scope points to must outlast the handle. */
RunnerHandle *runner_open(SchedulerContext *context, const char *tenant, const char *name, AccessScope scope);
/* Opens the same name with SCOPE_ALL_RUNNERS, for the scheduler's own work, which may outlast a call. */
RunnerHandle *runner_open_for_background(const RunnerHandle *handle);
void runner_close(RunnerHandle *handle);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RunnerHandle, runner_close)

/* These three calls are ERR_NOT_FOUND unless a runner within the handle's scope has the name. */
/* Reads from etcd. The view has every write that was acknowledged before the call. */
RunnerView *runner_read(RunnerHandle *handle, GError **error);
/* Reads from the cache, which may lag behind other schedulers' writes by the time that a watch takes. */
RunnerView *runner_peek(RunnerHandle *handle, GError **error);
/* Replaces *view with a newer one of the same runner, waiting for that until the deadline or a broadcast. */
gboolean runner_await_change(RunnerHandle *handle, RunnerView **view, int64_t deadline, GError **error);

/* A write in progress. `runner` and `mailbox` are shallow copies: replace what they point to, and never edit
 * that. */
typedef struct {
    SchedulerContext *context;
    const RunnerView *before;
    Stored__Runner runner;
    Stored__Mailbox mailbox;
    Txn *txn; /* For further conditions and writes. */
    Arena *arena;
    gboolean after_conflict;
    gboolean remove; /* Frees the name. */
    Stored__EventBatch batch;
    const Stored__Input *front;
    gboolean allowed_while_moving; /* Without it, a write for a runner that is moving is ERR_ELSEWHERE. */
    WriteObjects *objects;
} RunnerChange;

/* Edits the change. It may yield, and is called again if another write came first. It must not use a handle
 * of the same runner. */
typedef gboolean (*RunnerChangeFunc)(RunnerChange *change, void *arg, GError **error);
/* Runs `func`, commits its change, and returns the new view. A refusal, or a change of nothing, also rests on
 * the newest state in etcd. */
RunnerView *runner_change(RunnerHandle *handle, RunnerChangeFunc func, void *arg, GError **error);

/* The write that creates a runner. Until it is freed, this scheduler makes no other write under the name. */
typedef struct {
    RunnerChange change; /* Its runner has a name and a new id. The caller fills in the rest. */
    RunnerHandle *handle;
    WriteObjects objects;
} NewRunner;

/* Yields while another write under the name is in progress. */
NewRunner *new_runner_begin(RunnerHandle *handle);
/* ERR_ABORTED if the name is taken, or another condition of the transaction fails. */
RunnerView *new_runner_commit(NewRunner *draft, GError **error);
void new_runner_free(NewRunner *draft);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(NewRunner, new_runner_free)

/* Replaces *view with the result, unless that is NULL. */
static inline gboolean view_replace(RunnerView **view, RunnerView *result)
{
    if (result) {
        view_release(*view);
        *view = result;
    }
    return result != NULL;
}

static inline uint32_t mailbox_pending(const Stored__Mailbox *mailbox)
{
    return mailbox->last_input - mailbox->ended_input - mailbox->n_dropped_inputs;
}
