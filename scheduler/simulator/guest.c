/* A model of a runner and of the agent's care for it. */
#include "scheduler/simulator/machine.h"
#include "scheduler/simulator/observer.h"
#include "scheduler/simulator/services.h"

#define CALL_TIMEOUT_MS 30000
#define IDLE_US (8 * SECONDS)
#define SYNC_CHANCE 0.1

/* As seat_call(). */
static void *call_uplink(const Guest *guest, const char *method, const void *request, Arena *arena,
                         GError **error)
{
    for (int64_t delay_ms = 20; coro_check(error); coro_back_off(&delay_ms, 1000)) {
        void *response = rpc_call(guest->agent->uplink, method, request, CALL_TIMEOUT_MS, arena, error);
        if (!error_is_transient(*error))
            return response;
        g_clear_error(error);
    }
    return NULL;
}

/* ---- Its disk */

static const Cluster__Upload *open_upload(const Guest *guest, uint64_t number, Arena *arena, GError **error)
{
    Cluster__OpenUploadRequest request = CLUSTER__OPEN_UPLOAD_REQUEST__INIT;
    request.instance = &guest->disk->instance;
    request.upload = number;
    return call_uplink(guest, "OpenUpload", &request, arena, error);
}

Stored__Snapshot *guest_upload(Guest *guest, Arena *arena, GError **error)
{
    const Cluster__Upload *upload = guest->last_upload ? NULL : open_upload(guest, 0, arena, error);
    if (upload)
        guest->last_upload = upload->snapshot->upload;
    if (*error || !(upload = open_upload(guest, ++guest->last_upload, arena, error)))
        return NULL;
    if (upload->snapshot->upload != guest->last_upload) {
        guest->last_upload = 0;
        error_set(error, ERR_UNAVAILABLE, "another upload has come between");
        return NULL;
    }
    Stored__SnapshotRef *ref = upload->snapshot->ref = message_new(arena, &stored__snapshot_ref__descriptor);
    ref->map = arena_printf(arena, "%smap", upload->prefix);
    ref->data_bytes = guest->disk->written;
    return store_put(services.store, ref->map, binary_from_string("disk"), error) ? upload->snapshot : NULL;
}

gboolean guest_store_changes(Guest *guest, GError **error)
{
    g_autoptr(Held) turn = lock_take(&guest->uploading);
    if (!guest->keeper)
        return fail(error, ERR_ABORTED, "the runner is not running here");
    if (guest->disk->written == guest->disk->stored)
        return TRUE;
    g_autoptr(Arena) arena = arena_new();
    Cluster__CommitSnapshotRequest request = CLUSTER__COMMIT_SNAPSHOT_REQUEST__INIT;
    request.instance = &guest->disk->instance;
    if (!(request.snapshot = guest_upload(guest, arena, error)) ||
        !call_uplink(guest, "CommitSnapshot", &request, arena, error))
        return FALSE;
    guest->disk->stored = request.snapshot->ref->data_bytes;
    return TRUE;
}

/* ---- Its process */

typedef struct {
    Guest *guest;
    uint64_t session, commits, handled;
} Session;

/* FALSE if it is stopped first. */
static gboolean await_thaw(const Guest *guest, gboolean wants_input)
{
    while (guest->is_stale || deadline_passed(guest->agent->fence_at) ||
           (wants_input && !deadline_passed(guest->closed_until)))
        if (!coro_sleep(100))
            return FALSE;
    return !coro_cancelled();
}

static gboolean begin_session(Session *session, GError **error)
{
    Guest *guest = session->guest;
    g_autoptr(Arena) arena = arena_new();
    Cluster__BeginSessionRequest request = CLUSTER__BEGIN_SESSION_REQUEST__INIT;
    request.instance = &guest->disk->instance;
    g_autoptr(RpcCall) call = rpc_open(guest->agent->uplink, "BeginSession", &request, 0);
    const Cluster__BeginSessionResponse *first = rpc_receive(call, arena, error), *next = NULL;
    while (first && (next = rpc_receive(call, arena, error)))
        for (size_t i = 0; i < next->n_events; i++)
            session->handled = mark_read(next->events[i]->data).input;
    if (!first || *error || !await_thaw(guest, FALSE))
        return FALSE;
    session->session = first->live->session;
    observer_see_start(request.instance, first->live, session->handled, guest->disk->written);
    guest->disk->written = MAX(guest->disk->written, session->handled); /* It does again what was lost. */
    return TRUE;
}

static gboolean commit(Session *session, uint64_t input, GError **error)
{
    Guest *guest = session->guest;
    g_autoptr(Arena) arena = arena_new();
    Mark mark = { guest->disk->instance.epoch, input, chance(SYNC_CHANCE) };
    Api__Event event = API__EVENT__INIT;
    event.kind = input % 10 ? API__EVENT_KIND__EVENT_KIND_DELTA : API__EVENT_KIND__EVENT_KIND_CHECKPOINT;
    event.data = (Binary){ sizeof mark, (uint8_t *)&mark };
    Cluster__Commit only = CLUSTER__COMMIT__INIT;
    only.input = input;
    only.ack = TRUE;
    message_append(arena, &only, events, &event);
    Cluster__CommitRequest request = CLUSTER__COMMIT_REQUEST__INIT;
    request.instance = &guest->disk->instance;
    request.session = session->session;
    request.position = session->commits++;
    message_append(arena, &request, commits, &only);
    g_autoptr(Held) turn = mark.is_synced ? lock_take(&guest->uploading) : NULL;
    return (!mark.is_synced || (request.snapshot = guest_upload(guest, arena, error))) &&
           call_uplink(guest, "Commit", &request, arena, error);
}

static gboolean handle(Session *session, uint64_t input, GError **error)
{
    Guest *guest = session->guest;
    guest->is_leaving = guest->is_crowded_out = FALSE;
    guest->active_at = world.now;
    if (!await_thaw(guest, TRUE))
        return coro_check(error);
    guest->has_input = TRUE;
    gboolean ok = coro_sleep(chance(0.05) ? between(0, 8000) : between(0, 100)) && await_thaw(guest, FALSE);
    if (ok) {
        observer_see_work(&guest->disk->instance);
        guest->disk->written = session->handled = input;
    }
    ok = coro_check(error) && commit(session, input, error);
    guest->has_input = FALSE;
    guest->active_at = world.now;
    return ok;
}

/* TRUE if the session can go on. */
static gboolean watch_inbox(Session *session)
{
    g_autoptr(GError) error = NULL;
    Cluster__WatchInboxRequest request = CLUSTER__WATCH_INBOX_REQUEST__INIT;
    request.instance = &session->guest->disk->instance;
    g_autoptr(RpcCall) call = rpc_open(session->guest->agent->uplink, "WatchInbox", &request, 0);
    for (;;) {
        g_autoptr(Arena) arena = arena_new();
        const Cluster__InboxFront *front = rpc_receive(call, arena, &error);
        if (!front)
            return coro_sleep(between(20, 1000));
        if (front->input > session->handled && !handle(session, front->input, &error))
            return FALSE;
    }
}

static void keep(void *guest)
{
    do {
        g_autoptr(GError) error = NULL;
        Session session = { guest };
        if (begin_session(&session, &error))
            while (watch_inbox(&session))
                ;
    } while (coro_sleep(between(20, 1000)));
}

static void watch(void *arg)
{
    Guest *guest = arg;
    while (coro_sleep(between(500, 3000))) {
        g_autoptr(Arena) arena = arena_new();
        g_autoptr(GError) error = NULL;
        Cluster__IdleReport report = CLUSTER__IDLE_REPORT__INIT;
        report.instance = &guest->disk->instance;
        if (chance(0.2) && !guest_store_changes(guest, &error))
            continue;
        report.hibernate = guest->is_leaving =
            !guest->has_input && (guest->is_crowded_out || deadline_passed(guest->active_at + IDLE_US));
        if (report.hibernate)
            call_uplink(guest, "ReportIdle", &report, arena, &error);
    }
}

void guest_start(Guest *guest)
{
    guest->active_at = world.now;
    guest->is_stale = guest->is_crowded_out = guest->is_leaving = FALSE;
    guest->closed_until = guest->settled_until = 0;
    guest->keeper = coro_start(keep, guest);
    guest->watcher = coro_start(watch, guest);
}

void guest_stop(Guest *guest)
{
    Coro *keeper = g_steal_pointer(&guest->keeper), *watcher = g_steal_pointer(&guest->watcher);
    if (keeper) {
        coro_cancel(keeper);
        coro_stop(watcher);
        coro_join(keeper);
    }
    lock_release(lock_take(&guest->uploading));
}
