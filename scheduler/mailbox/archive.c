/* Archives the tail of a log from etcd into segments in the store. The object is stored first, and then one
 * transaction replaces the tail by it. */
#include "common/base/log.h"
#include "scheduler/etcd/upkeep.h"
#include "scheduler/mailbox/mailbox_internal.h"
#include "scheduler/state/encryption/own_keys.h"

#define PAUSE_AFTER_FAILURE_MS 1000
#define MERGED_BYTES MIB
#define MERGED_AT_ONCE 16

typedef struct {
    const RunnerView *view;
    Arena *arena;
    Stored__EventBatch content;
    Stored__Segment segment;
    size_t bytes;
    GHashTable *spent_blobs;
    const Stored__Event
        *front;        /* The event of an input that is pending, and still needs its blob. Or NULL. */
    GPtrArray *merged; /* The segments that it replaces. */
} Archiving;

static gboolean add_batch(Archiving *archiving, const Stored__EventBatch *batch, Fetcher *fetcher,
                          GError **error)
{
    for (size_t i = 0; i < batch->n_events; i++) {
        Stored__Event *event = batch->events[i];
        Binary data;
        if (!payload_fetch(fetcher, event->payload, archiving->arena, &data, error))
            return FALSE;
        /* An input that is still pending shares its blob with its event. */
        gboolean shared =
            event->kind == KIND(INPUT) && event->input == archiving->view->mailbox->ended_input + 1;
        if (*event->payload->blob && shared)
            archiving->front = arena_copy(archiving->arena, event, sizeof *event);
        else if (*event->payload->blob)
            g_hash_table_add(archiving->spent_blobs, event->payload->blob);
        event->payload = payload_new(archiving->arena, data);
        archiving->bytes += log_event_bytes(event);
        archiving->segment.last_seq = event->seq;
        message_append(archiving->arena, &archiving->content, events, event);
    }
    return TRUE;
}

static gboolean is_complete(const Archiving *archiving)
{
    return archiving->bytes >= SEGMENT_BYTES ||
           archiving->segment.last_seq >= archiving->view->mailbox->last_seq;
}

static gboolean gather(SchedulerContext *context, Archiving *archiving, GError **error)
{
    g_auto(Fetcher) fetcher = { .context = context, .runner = archiving->view->runner };
    while (!is_complete(archiving)) {
        g_autoptr(GPtrArray) batches = g_ptr_array_new();
        if (!log_read_batches(context, archiving->view->runner, archiving->segment.last_seq + 1,
                              archiving->arena, batches, error))
            return FALSE;
        if (!batches->len)
            return fail(error, ERR_ABORTED, "another scheduler has archived it");
        for (guint i = 0; i < batches->len && !is_complete(archiving); i++)
            if (!add_batch(archiving, batches->pdata[i], &fetcher, error))
                return FALSE;
    }
    return TRUE;
}

static void prepend(Archiving *archiving, const Stored__EventBatch *earlier)
{
    Stored__EventBatch *content = &archiving->content;
    Stored__Event **events =
        arena_array(archiving->arena, Stored__Event *, earlier->n_events + content->n_events);
    for (size_t i = 0; i < earlier->n_events + content->n_events; i++)
        events[i] = i < earlier->n_events ? earlier->events[i] : content->events[i - earlier->n_events];
    content->events = events;
    content->n_events += earlier->n_events;
}

/* A log that grows slowly would leave a record in etcd each time it is archived. So a segment takes in the
 * small ones before it that are not much larger than itself, which rewrites an event only a few times. A
 * segment that cannot be read stays as it is. */
static void merge_earlier(SchedulerContext *context, Archiving *archiving)
{
    Stored__Segment *segment = &archiving->segment;
    const char *folder = key_of_member(archiving->arena, KEYS_SEGMENTS, archiving->view->runner);
    EtcdRange range = { .from = key_numbered(archiving->arena, folder, 0),
                        .to = key_numbered(archiving->arena, folder, segment->first_seq),
                        .limit = MERGED_AT_ONCE,
                        .descending = TRUE };
    EtcdPage page = { 0 };
    g_autoptr(GError) error = NULL;
    segment->event_bytes = archiving->bytes;
    if (segment->first_seq > 1 && archiving->bytes < MERGED_BYTES)
        etcd_read(context->etcd, &range, 1, archiving->arena, &page, &error);
    for (size_t i = 0; i < page.count && !error; i++) {
        Stored__Segment *earlier =
            etcd_decode(&page.pairs[i], &stored__segment__descriptor, archiving->arena, &error);
        if (!earlier || !earlier->event_bytes || earlier->last_seq + 1 != segment->first_seq ||
            earlier->first_seq <= archiving->view->mailbox->shared_seq ||
            earlier->event_bytes > MIN(2 * segment->event_bytes, MERGED_BYTES - segment->event_bytes))
            return;
        const Stored__EventBatch *content =
            log_load_segment(context, archiving->view->runner, earlier, archiving->arena, &error);
        if (!content)
            return;
        prepend(archiving, content);
        segment->first_seq = earlier->first_seq;
        segment->event_bytes += earlier->event_bytes;
        g_ptr_array_add(archiving->merged, earlier);
    }
}

gboolean log_store_segment(const SchedulerContext *context, const Stored__Runner *runner,
                           const Stored__EventBatch *content, Stored__Segment *segment, Arena *arena,
                           GError **error)
{
    g_auto(Vault) vault = { 0 };
    g_autoptr(GBytes) encoded = message_encode(content);
    segment->object = payload_object_name(arena, runner, "segment");
    return own_key_open(context, runner, &vault, error) &&
           (segment->stored_bytes =
                object_put(&vault, "segment", segment->object, binary_from_bytes(encoded), error));
}

static void note_spent(void *name, void *unused, void *objects)
{
    write_objects_note_spent(objects, name);
}

static void give_up_blobs(RunnerChange *change, const Archiving *archiving)
{
    g_hash_table_foreach(archiving->spent_blobs, note_spent, change->objects);
    if (archiving->front && inbox_has_ended(&change->mailbox, archiving->front->input))
        write_objects_note_spent(change->objects, archiving->front->payload->blob);
    else if (archiving->front)
        change->mailbox.archived_front = archiving->front->input;
}

static gboolean swap_for_segment(RunnerChange *change, void *arg, GError **error)
{
    const Archiving *archiving = arg;
    const Stored__Segment *segment = &archiving->segment;
    Arena *arena = change->arena;
    if (!g_str_equal(change->runner.id, archiving->view->runner->id) ||
        change->mailbox.archived_seq != archiving->view->mailbox->archived_seq)
        return fail(error, ERR_ABORTED, "another scheduler has archived it");
    if (archiving->merged->len && change->mailbox.shared_seq >= segment->first_seq)
        return fail(error, ERR_ABORTED, "the runner has been forked");
    const char *batches = key_folder(arena, KEYS_BATCHES, &change->runner);
    txn_delete(change->txn, batches, key_numbered(arena, batches, segment->last_seq + 1));
    const char *segments = key_of_member(arena, KEYS_SEGMENTS, &change->runner);
    for (guint i = 0; i < archiving->merged->len; i++) {
        const Stored__Segment *merged = archiving->merged->pdata[i];
        txn_delete(change->txn, key_numbered(arena, segments, merged->last_seq), NULL);
        change->mailbox.archived_bytes -= merged->stored_bytes;
        write_objects_note_spent(change->objects, merged->object);
    }
    give_up_blobs(change, archiving);
    txn_put(change->txn, key_numbered(arena, segments, segment->last_seq), segment, 0);
    change->allowed_while_moving = TRUE; /* Archiving does not change what the log says. */
    change->mailbox.archived_seq = segment->last_seq;
    change->mailbox.tail_bytes -= archiving->bytes;
    change->mailbox.archived_bytes += segment->stored_bytes;
    return TRUE;
}

static RunnerView *archive_segment(RunnerHandle *handle, const RunnerView *view, GError **error)
{
    SchedulerContext *context = handle->context;
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GHashTable) spent_blobs = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GPtrArray) merged = g_ptr_array_new();
    Archiving archiving = { .view = view,
                            .arena = arena,
                            .content = STORED__EVENT_BATCH__INIT,
                            .segment = STORED__SEGMENT__INIT,
                            .spent_blobs = spent_blobs,
                            .merged = merged };
    Stored__Segment *segment = &archiving.segment;
    segment->version = archiving.content.version = FORMAT_VERSION;
    segment->tenant = archiving.content.tenant = view->runner->tenant;
    segment->first_seq = view->mailbox->archived_seq + 1;
    segment->last_seq = view->mailbox->archived_seq;
    if (upkeep_space(context->upkeep).is_full) {
        error_set(error, ERR_UNAVAILABLE, "etcd is at its quota");
        return NULL;
    }
    if (!gather(context, &archiving, error))
        return NULL;
    merge_earlier(context, &archiving);
    g_auto(WriteObjects) objects = { .context = context, .runner = view->runner };
    gboolean is_stored = log_store_segment(context, view->runner, &archiving.content, segment, arena, error);
    write_objects_note_stored(&objects, segment->object);
    if (!is_stored)
        return NULL;
    RunnerView *after = runner_change(handle, swap_for_segment, &archiving, error);
    objects.outcome = write_outcome_of(*error);
    return after;
}

static gboolean archive_through(RunnerHandle *handle, const RunnerView *view, uint64_t seq, GError **error)
{
    g_autoptr(RunnerView) now = g_rc_box_acquire((RunnerView *)view);
    while (now->mailbox->archived_seq < seq)
        if (!view_replace(&now, archive_segment(handle, now, error)))
            return FALSE;
    return TRUE;
}

typedef struct {
    const char *id;
    uint64_t seq;
} Sharing;

static gboolean note_shared(RunnerChange *change, void *arg, GError **error)
{
    const Sharing *sharing = arg;
    change->mailbox.shared_seq = MAX(change->mailbox.shared_seq, sharing->seq);
    return g_str_equal(change->runner.id, sharing->id) ||
           fail(error, ERR_ABORTED, "the runner has been replaced");
}

RunnerView *log_share(RunnerHandle *handle, const char *id, uint64_t seq, GError **error)
{
    g_autoptr(RunnerView) view =
        runner_change(handle, note_shared, &(Sharing){ .id = id, .seq = seq }, error);
    return view && archive_through(handle, view, seq, error) ? g_steal_pointer(&view) : NULL;
}

static void archive_tail(void *arg)
{
    g_autoptr(RunnerHandle) handle = arg;
    g_autoptr(GError) error = NULL;
    g_autoptr(RunnerView) view = runner_peek(handle, &error);
    if (view)
        archive_through(handle, view, view->mailbox->last_seq, &error);
    if (error && !error_is(error, ERR_ABORTED) && !error_is(error, ERR_NOT_FOUND)) {
        log_runner(warning, handle->name, "archive the log: %s", error->message);
        coro_sleep(PAUSE_AFTER_FAILURE_MS);
    }
    handle->jobs->archiving = FALSE;
}

void log_archive_soon(RunnerHandle *handle)
{
    if (!handle->jobs->archiving) {
        handle->jobs->archiving = TRUE;
        coro_spawn(archive_tail, runner_open_for_background(handle));
    }
}

/* Reads only the oldest batch of each tail, and archives one tail at a time. */
gboolean log_archive_old_tails(SchedulerContext *context, GError **error)
{
    int64_t old_us = g_get_real_time() - (int64_t)context->config->seal_age_ms * 1000;
    for (g_autofree char *from = g_strdup(KEYS_BATCHES); coro_check(error);) {
        g_autoptr(Arena) arena = arena_new();
        EtcdPage page;
        if (!etcd_read(context->etcd,
                       &(EtcdRange){ .from = from, .to = etcd_prefix_end(arena, KEYS_BATCHES), .limit = 1 },
                       1, arena, &page, error))
            return FALSE;
        if (!page.count)
            return TRUE;
        g_auto(GStrv) path = g_strsplit(page.pairs->key + strlen(KEYS_BATCHES), "/", 3);
        if (g_strv_length(path) < 3)
            return fail(error, ERR_DAMAGED, "%s is not the key of a batch", page.pairs->key);
        g_autoptr(GError) ignored = NULL;
        const Stored__EventBatch *batch =
            etcd_decode(page.pairs, &stored__event_batch__descriptor, arena, &ignored);
        g_autoptr(RunnerHandle) handle = runner_open(context, path[0], path[1], SCOPE_ALL_RUNNERS);
        if (batch && batch->n_events && batch->events[0]->time_us < old_us && !handle->jobs->archiving) {
            handle->jobs->archiving = TRUE;
            archive_tail(runner_open_for_background(handle));
        }
        g_free(from);
        from = g_strdup(etcd_prefix_end(arena, arena_printf(arena, KEYS_BATCHES "%s/%s/", path[0], path[1])));
    }
    return FALSE;
}
