#include "scheduler/mailbox/mailbox_internal.h"
#include "scheduler/state/encryption/own_keys.h"

#define PAGE_BATCHES 64
#define RESPONSE_BYTES MIB
#define FIRST_TAIL_WINDOW 256

struct LogReader {
    RunnerHandle *handle;
    char *runner_id;
    unsigned kinds;
    /* A stretch of the log, whose payloads may still be in blobs. It lives in `arena` or in `view`. */
    GPtrArray *loaded;
    Arena *arena;
    RunnerView *view;
    Arena *returned;
};

LogReader *log_reader_new(RunnerHandle *handle, const char *runner_id, unsigned kinds)
{
    LogReader *reader = g_new0(LogReader, 1);
    *reader = (LogReader){
        .handle = handle, .runner_id = g_strdup(runner_id), .kinds = kinds, .loaded = g_ptr_array_new()
    };
    return reader;
}

static void unload(LogReader *reader)
{
    g_ptr_array_set_size(reader->loaded, 0);
    g_clear_pointer(&reader->arena, arena_free);
    g_clear_pointer(&reader->view, view_release);
}

void log_reader_free(LogReader *reader)
{
    unload(reader);
    g_ptr_array_unref(reader->loaded);
    arena_free(reader->returned);
    g_free(reader->runner_id);
    g_free(reader);
}

static gboolean batch_has(const Stored__EventBatch *batch, uint64_t seq)
{
    return batch && batch->n_events && seq >= batch->events[0]->seq &&
           seq - batch->events[0]->seq < batch->n_events;
}

static gboolean read_from(SchedulerContext *context, const char *folder, uint64_t seq, size_t limit,
                          Arena *arena, EtcdPage *page, GError **error)
{
    EtcdRange range = { .from = key_numbered(arena, folder, seq),
                        .to = etcd_prefix_end(arena, folder),
                        .limit = limit };
    return etcd_read(context->etcd, &range, 1, arena, page, error);
}

gboolean log_read_batches(SchedulerContext *context, const Stored__Runner *runner, uint64_t seq, Arena *arena,
                          GPtrArray *batches, GError **error)
{
    g_autoptr(Arena) scratch = arena_new();
    EtcdPage page;
    if (!read_from(context, key_folder(scratch, KEYS_BATCHES, runner), seq, PAGE_BATCHES, scratch, &page,
                   error))
        return FALSE;
    for (size_t i = 0; i < page.count; i++) {
        Stored__EventBatch *batch =
            etcd_decode(&page.pairs[i], &stored__event_batch__descriptor, arena, error);
        if (!batch)
            return FALSE;
        if (i == 0 && !batch_has(batch, seq))
            break;
        g_ptr_array_add(batches, batch);
    }
    return TRUE;
}

/* Readers find an event by its distance from the first, and test its kind against a set of bits. */
static gboolean check_segment(const Stored__EventBatch *batch, const char *name, GError **error)
{
    for (size_t i = 0; i < batch->n_events; i++) {
        const Stored__Event *event = batch->events[i];
        if (event->seq != batch->events[0]->seq + i || !event->payload ||
            (unsigned)event->kind >= CHAR_BIT * sizeof(unsigned))
            return fail(error, ERR_DAMAGED, "read %s: damaged: entry %zu is malformed, or out of order", name,
                        i);
    }
    return TRUE;
}

Stored__EventBatch *log_load_segment(SchedulerContext *context, const Stored__Runner *reader,
                                     const Stored__Segment *segment, Arena *arena, GError **error)
{
    g_auto(Vault) vault = { 0 };
    g_autoptr(GBytes) content =
        own_key_open(context, reader, &vault, error)
            ? object_get(&vault, "segment", segment->object, OBJECT_LIMIT_BYTES, error)
            : NULL;
    if (!content)
        return NULL;
    Binary encoded = binary_from_bytes(content);
    Stored__EventBatch *batch =
        record_decode(arena, &stored__event_batch__descriptor, encoded.data, encoded.len, error);
    return batch && check_segment(batch, segment->object, error) ? batch : NULL;
}

/* NULL if the event is the runner's own. */
static const Stored__Ancestor *ancestor_with(const Stored__Runner *runner, uint64_t seq)
{
    for (size_t i = 0; i < runner->n_ancestors; i++)
        if (seq <= runner->ancestors[i]->last_seq)
            return runner->ancestors[i];
    return NULL;
}

static Stored__EventBatch *read_segment(SchedulerContext *context, const Stored__Runner *runner, uint64_t seq,
                                        Arena *arena, GError **error)
{
    const Stored__Ancestor *ancestor = ancestor_with(runner, seq);
    const char *folder = key_in_family(arena, KEYS_SEGMENTS, runner->tenant, runner->family,
                                       ancestor ? ancestor->id : runner->id);
    EtcdPage page;
    if (!read_from(context, folder, seq, 1, arena, &page, error) || !page.count)
        return NULL;
    const Stored__Segment *segment = etcd_decode(page.pairs, &stored__segment__descriptor, arena, error);
    Stored__EventBatch *batch = segment ? log_load_segment(context, runner, segment, arena, error) : NULL;
    /* What the ancestor did after the fork is not part of this log. */
    if (ancestor && batch_has(batch, ancestor->last_seq))
        batch->n_events = ancestor->last_seq - batch->events[0]->seq + 1;
    return batch;
}

static gboolean take_view(LogReader *reader, RunnerView *view, GError **error)
{
    reader->view = view;
    return view && (g_str_equal(view->runner->id, reader->runner_id) ||
                    fail(error, ERR_NOT_FOUND, "runner \"%s\" has been deleted", reader->handle->name));
}

static gboolean load(LogReader *reader, uint64_t seq, gboolean afresh, GError **error)
{
    SchedulerContext *context = reader->handle->context;
    unload(reader);
    reader->arena = arena_new();
    if (!take_view(reader, afresh ? runner_read(reader->handle, error) : runner_peek(reader->handle, error),
                   error))
        return FALSE;
    const RunnerView *view = reader->view;
    g_autoptr(GPtrArray) batches = g_ptr_array_new();
    if (batch_has(view->last_batch, seq) && !afresh)
        g_ptr_array_add(batches, (void *)view->last_batch);
    else if (seq > view->mailbox->archived_seq &&
             !log_read_batches(context, view->runner, seq, reader->arena, batches, error))
        return FALSE;
    if (!batches->len) {
        Stored__EventBatch *segment = read_segment(context, view->runner, seq, reader->arena, error);
        if (!batch_has(segment, seq))
            return !*error && fail(error, ERR_DAMAGED, "event %" PRIu64 " is missing from the log", seq);
        g_ptr_array_add(batches, segment);
    }
    for (guint i = 0; i < batches->len; i++) {
        const Stored__EventBatch *batch = batches->pdata[i];
        for (size_t k = 0; k < batch->n_events; k++)
            g_ptr_array_add(reader->loaded, batch->events[k]);
    }
    return TRUE;
}

/* NULL if it is not loaded. */
static const Stored__Event *loaded_event(const LogReader *reader, uint64_t seq)
{
    uint64_t index = reader->loaded->len ? seq - ((const Stored__Event *)reader->loaded->pdata[0])->seq : 0;
    return index < reader->loaded->len ? reader->loaded->pdata[index] : NULL;
}

static gboolean collect(LogReader *reader, uint64_t *next_seq, uint64_t last_seq, Events *events,
                        GError **error)
{
    g_auto(Fetcher) fetcher = { .context = reader->handle->context, .runner = reader->view->runner };
    arena_free(reader->returned);
    Arena *arena = reader->returned = arena_new();
    *events = (Events){ 0 };
    uint64_t seq = *next_seq;
    size_t bytes = 0;
    for (const Stored__Event *stored;
         seq <= last_seq && bytes < RESPONSE_BYTES && (stored = loaded_event(reader, seq)); seq++) {
        if (!(reader->kinds & KIND_BIT(stored->kind)))
            continue;
        Api__Event *event = message_new(arena, &api__event__descriptor);
        event->seq = stored->seq;
        event->kind = stored->kind;
        event->time_us = stored->time_us;
        event->input = stored->input;
        if (!payload_fetch(&fetcher, stored->payload, arena, &event->data, error))
            return FALSE;
        message_append(arena, events, events, event);
        bytes += log_event_bytes(stored);
    }
    *next_seq = seq;
    return TRUE;
}

gboolean log_read(LogReader *reader, uint64_t *next_seq, uint64_t last_seq, Events *events, GError **error)
{
    g_autoptr(GError) cause = NULL;
    if ((loaded_event(reader, *next_seq) || load(reader, *next_seq, FALSE, &cause)) &&
        collect(reader, next_seq, last_seq, events, &cause))
        return TRUE;
    if (!error_is(cause, ERR_DAMAGED))
        return fail_with(error, cause);
    /* Archiving removes the blobs and segments that it has copied, and deleting the runner removes all.
     * Neither is ever undone, so one more try is enough. */
    return load(reader, *next_seq, TRUE, error) && collect(reader, next_seq, last_seq, events, error);
}

gboolean log_find_tail(LogReader *reader, uint32_t count, uint64_t *from_seq, uint64_t last_seq,
                       GError **error)
{
    g_autoptr(GArray) matches = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    for (uint64_t end = last_seq + 1, window = FIRST_TAIL_WINDOW; end > *from_seq;
         window = MIN(window * 2, MIB)) {
        uint64_t start = end - MIN(window, end - *from_seq);
        g_array_set_size(matches, 0);
        for (uint64_t seq = start; seq < end; seq++) {
            if (!loaded_event(reader, seq) && !(coro_check(error) && load(reader, seq, FALSE, error)))
                return FALSE;
            if (reader->kinds & KIND_BIT(loaded_event(reader, seq)->kind))
                g_array_append_val(matches, seq);
        }
        if (matches->len >= count) {
            *from_seq = g_array_index(matches, uint64_t, matches->len - count);
            break;
        }
        count -= matches->len;
        end = start;
    }
    return TRUE;
}
