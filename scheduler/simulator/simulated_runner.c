/* A model of a runner and of the agent's care for it. */
#include "scheduler/simulator/machine.h"
#include "scheduler/simulator/observer.h"
#include "scheduler/simulator/services.h"

#define CALL_TIMEOUT_MS 30000
#define IDLE_US (8 * SECONDS)
#define SYNC_CHANCE 0.1

unsigned agent_freezes(const Agent *agent)
{
    return deadline_passed(agent->fence_at) ? FROZEN_NO_LEASE : 0;
}

/* Repeats the call until a scheduler gives a final answer, as the real agent does. */
static void *call_uplink(const SimulatedRunner *runner, const char *method, const void *request, Arena *arena,
                         GError **error)
{
    for (int64_t delay_ms = 20; coro_check(error); coro_back_off(&delay_ms, 1000)) {
        void *response = rpc_call(runner->agent->uplink, method, request, CALL_TIMEOUT_MS, arena, error);
        if (!error_is_transient(*error))
            return response;
        g_clear_error(error);
    }
    return NULL;
}

/* ---- Its disk */

static const Cluster__Upload *open_upload(const SimulatedRunner *runner, uint64_t number, Arena *arena,
                                          GError **error)
{
    Cluster__OpenUploadRequest request = CLUSTER__OPEN_UPLOAD_REQUEST__INIT;
    request.instance = &runner->disk->instance;
    request.upload = number;
    return call_uplink(runner, "OpenUpload", &request, arena, error);
}

Stored__Snapshot *simulated_runner_upload(SimulatedRunner *runner, Arena *arena, GError **error)
{
    const Cluster__Upload *upload = runner->last_upload ? NULL : open_upload(runner, 0, arena, error);
    if (upload)
        runner->last_upload = upload->snapshot->upload;
    if (*error || !(upload = open_upload(runner, ++runner->last_upload, arena, error)))
        return NULL;
    if (upload->snapshot->upload != runner->last_upload) {
        runner->last_upload = 0;
        error_set(error, ERR_UNAVAILABLE, "another upload has come between");
        return NULL;
    }
    Stored__SnapshotRef *ref = upload->snapshot->ref = message_new(arena, &stored__snapshot_ref__descriptor);
    ref->map = arena_printf(arena, "%smap", upload->prefix);
    ref->data_bytes = runner->disk->written;
    return store_put(services.store, ref->map, binary_from_string("disk"), error) ? upload->snapshot : NULL;
}

gboolean simulated_runner_store_changes(SimulatedRunner *runner, GError **error)
{
    uint64_t epoch = runner->life.epoch;
    g_autoptr(Held) held = lock_take(&runner->uploading);
    if (!life_check_snapshot(&runner->life, epoch, error))
        return FALSE;
    if (runner->disk->written == runner->disk->stored)
        return TRUE;
    g_autoptr(Arena) arena = arena_new();
    Cluster__CommitSnapshotRequest request = CLUSTER__COMMIT_SNAPSHOT_REQUEST__INIT;
    request.instance = &runner->disk->instance;
    if (!(request.snapshot = simulated_runner_upload(runner, arena, error)) ||
        !call_uplink(runner, "CommitSnapshot", &request, arena, error))
        return FALSE;
    runner->disk->stored = request.snapshot->ref->data_bytes;
    return TRUE;
}

/* ---- Its process */

typedef struct {
    SimulatedRunner *runner;
    uint64_t session, commits, handled;
} Session;

/* FALSE if it is stopped first. */
static gboolean await_thaw(const SimulatedRunner *runner, gboolean wants_input)
{
    while (life_freeze_reasons(&runner->life, agent_freezes(runner->agent)) ||
           (wants_input && !deadline_passed(runner->closed_until)))
        if (!coro_sleep(100))
            return FALSE;
    return !coro_cancelled();
}

static gboolean begin_session(Session *session, GError **error)
{
    SimulatedRunner *runner = session->runner;
    g_autoptr(Arena) arena = arena_new();
    Cluster__BeginSessionRequest request = CLUSTER__BEGIN_SESSION_REQUEST__INIT;
    request.instance = &runner->disk->instance;
    g_autoptr(RpcCall) call = rpc_open(runner->agent->uplink, "BeginSession", &request, 0);
    const Cluster__BeginSessionResponse *first = rpc_receive(call, arena, error), *next = NULL;
    while (first && (next = rpc_receive(call, arena, error)))
        for (size_t i = 0; i < next->n_events; i++)
            session->handled = mark_read(next->events[i]->data).input;
    if (!first || *error || !await_thaw(runner, FALSE))
        return FALSE;
    session->session = first->live->session;
    observer_see_start(request.instance, first->live, session->handled, runner->disk->written);
    runner->disk->written = MAX(runner->disk->written, session->handled); /* It does again what was lost. */
    return TRUE;
}

static gboolean commit(Session *session, uint64_t input, GError **error)
{
    SimulatedRunner *runner = session->runner;
    g_autoptr(Arena) arena = arena_new();
    Mark mark = { runner->disk->instance.epoch, input, chance(SYNC_CHANCE) };
    Api__Event event = API__EVENT__INIT;
    event.kind = input % 10 ? API__EVENT_KIND__EVENT_KIND_DELTA : API__EVENT_KIND__EVENT_KIND_CHECKPOINT;
    event.data = (Binary){ sizeof mark, (uint8_t *)&mark };
    Cluster__Commit only = CLUSTER__COMMIT__INIT;
    only.input = input;
    only.ack = TRUE;
    message_append(arena, &only, events, &event);
    Cluster__CommitRequest request = CLUSTER__COMMIT_REQUEST__INIT;
    request.instance = &runner->disk->instance;
    request.session = session->session;
    request.position = session->commits++;
    message_append(arena, &request, commits, &only);
    g_autoptr(Held) held = mark.is_synced ? lock_take(&runner->uploading) : NULL;
    return (!mark.is_synced || (request.snapshot = simulated_runner_upload(runner, arena, error))) &&
           call_uplink(runner, "Commit", &request, arena, error);
}

static gboolean handle(Session *session, uint64_t input, GError **error)
{
    SimulatedRunner *runner = session->runner;
    runner->wants_hibernation = runner->is_evicted = FALSE;
    runner->active_at = world.now;
    if (!await_thaw(runner, TRUE))
        return coro_check(error);
    runner->has_input = TRUE;
    gboolean ok = coro_sleep(chance(0.05) ? between(0, 8000) : between(0, 100)) && await_thaw(runner, FALSE);
    if (ok) {
        observer_see_work(&runner->disk->instance);
        runner->disk->written = session->handled = input;
    }
    ok = coro_check(error) && commit(session, input, error);
    runner->has_input = FALSE;
    runner->active_at = world.now;
    return ok;
}

/* TRUE if the session can go on. */
static gboolean watch_inbox(Session *session)
{
    g_autoptr(GError) error = NULL;
    Cluster__WatchInboxRequest request = CLUSTER__WATCH_INBOX_REQUEST__INIT;
    request.instance = &session->runner->disk->instance;
    g_autoptr(RpcCall) call = rpc_open(session->runner->agent->uplink, "WatchInbox", &request, 0);
    for (;;) {
        g_autoptr(Arena) arena = arena_new();
        const Cluster__InboxFront *front = rpc_receive(call, arena, &error);
        if (!front)
            return coro_sleep(between(20, 1000));
        if (front->input > session->handled && !handle(session, front->input, &error))
            return FALSE;
    }
}

static void supervise(void *runner)
{
    do {
        g_autoptr(GError) error = NULL;
        Session session = { runner };
        if (begin_session(&session, &error))
            while (watch_inbox(&session))
                ;
    } while (coro_sleep(between(20, 1000)));
}

static void watch(void *arg)
{
    SimulatedRunner *runner = arg;
    while (coro_sleep(between(500, 3000))) {
        g_autoptr(Arena) arena = arena_new();
        g_autoptr(GError) error = NULL;
        Cluster__IdleReport report = CLUSTER__IDLE_REPORT__INIT;
        report.instance = &runner->disk->instance;
        if (chance(0.2) && !simulated_runner_store_changes(runner, &error))
            continue;
        report.hibernate = runner->wants_hibernation =
            !runner->has_input && (runner->is_evicted || deadline_passed(runner->active_at + IDLE_US));
        if (report.hibernate)
            call_uplink(runner, "ReportIdle", &report, arena, &error);
    }
}

void simulated_runner_start(SimulatedRunner *runner)
{
    runner->active_at = world.now;
    runner->is_evicted = runner->wants_hibernation = FALSE;
    runner->closed_until = runner->quiesced_until = 0;
    runner->supervisor = coro_start(supervise, runner);
    runner->watcher = coro_start(watch, runner);
}

void simulated_runner_stop(SimulatedRunner *runner)
{
    Coro *supervisor = g_steal_pointer(&runner->supervisor), *watcher = g_steal_pointer(&runner->watcher);
    if (supervisor) {
        coro_cancel(supervisor);
        coro_stop(watcher);
        coro_join(supervisor);
    }
    lock_release(lock_take(&runner->uploading));
}
