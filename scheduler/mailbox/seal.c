/* Moves the tail of a log from etcd into segments: the object first, then one transaction that swaps them. */
#include "common/base/log.h"
#include "scheduler/etcd/upkeep.h"
#include "scheduler/mailbox/parts.h"
#include "scheduler/state/own_keys.h"

#define PAUSE_AFTER_FAILURE_MS 1000
#define MERGED_BYTES MIB
#define MERGED_AT_ONCE 16

typedef struct {
    const View *view;
    Arena *arena;
    Stored__EventBatch content;
    Stored__Segment segment;
    size_t bytes;
    GHashTable *spent_blobs;
    const Stored__Event
        *front;        /* The event of an input that is pending, and still needs its blob. Or NULL. */
    GPtrArray *merged; /* The segments that it replaces. */
} Sealing;

static gboolean add_batch(Sealing *sealing, const Stored__EventBatch *batch, Fetcher *fetcher, GError **error)
{
    for (size_t i = 0; i < batch->n_events; i++) {
        Stored__Event *event = batch->events[i];
        Binary data;
        if (!payload_fetch(fetcher, event->payload, sealing->arena, &data, error))
            return FALSE;
        /* An input that is still pending shares its blob with its event. */
        gboolean shared =
            event->kind == KIND(INPUT) && event->input == sealing->view->mailbox->ended_input + 1;
        if (*event->payload->blob && shared)
            sealing->front = arena_copy(sealing->arena, event, sizeof *event);
        else if (*event->payload->blob)
            g_hash_table_add(sealing->spent_blobs, event->payload->blob);
        event->payload = payload_new(sealing->arena, data);
        sealing->bytes += log_event_bytes(event);
        sealing->segment.last_seq = event->seq;
        message_append(sealing->arena, &sealing->content, events, event);
    }
    return TRUE;
}

static gboolean is_complete(const Sealing *sealing)
{
    return sealing->bytes >= SEGMENT_BYTES || sealing->segment.last_seq >= sealing->view->mailbox->last_seq;
}

static gboolean gather(Region *region, Sealing *sealing, GError **error)
{
    g_auto(Fetcher) fetcher = { region, sealing->view->runner };
    while (!is_complete(sealing)) {
        g_autoptr(GPtrArray) batches = g_ptr_array_new();
        if (!log_read_batches(region, sealing->view->runner, sealing->segment.last_seq + 1, sealing->arena,
                              batches, error))
            return FALSE;
        if (!batches->len)
            return fail(error, ERR_ABORTED, "another scheduler has sealed it");
        for (guint i = 0; i < batches->len && !is_complete(sealing); i++)
            if (!add_batch(sealing, batches->pdata[i], &fetcher, error))
                return FALSE;
    }
    return TRUE;
}

static void prepend(Sealing *sealing, const Stored__EventBatch *earlier)
{
    Stored__EventBatch *content = &sealing->content;
    Stored__Event **events =
        arena_array(sealing->arena, Stored__Event *, earlier->n_events + content->n_events);
    for (size_t i = 0; i < earlier->n_events + content->n_events; i++)
        events[i] = i < earlier->n_events ? earlier->events[i] : content->events[i - earlier->n_events];
    content->events = events;
    content->n_events += earlier->n_events;
}

/* A log that trickles would leave a record in etcd for each sealing. So a segment takes in the small ones
 * before it that are not much larger than itself, which rewrites an event only a few times. One that cannot
 * be read stays as it is. */
static void merge_earlier(Region *region, Sealing *sealing)
{
    Stored__Segment *segment = &sealing->segment;
    const char *folder = key_of_member(sealing->arena, KEYS_SEGMENTS, sealing->view->runner);
    EtcdRange range = { key_numbered(sealing->arena, folder, 0),
                        key_numbered(sealing->arena, folder, segment->first_seq), MERGED_AT_ONCE,
                        .descending = TRUE };
    EtcdPage page = { 0 };
    g_autoptr(GError) error = NULL;
    segment->event_bytes = sealing->bytes;
    if (segment->first_seq > 1 && sealing->bytes < MERGED_BYTES)
        etcd_read(region->etcd, &range, 1, sealing->arena, &page, &error);
    for (size_t i = 0; i < page.count && !error; i++) {
        Stored__Segment *earlier =
            etcd_decode(&page.pairs[i], &stored__segment__descriptor, sealing->arena, &error);
        if (!earlier || !earlier->event_bytes || earlier->last_seq + 1 != segment->first_seq ||
            earlier->first_seq <= sealing->view->mailbox->shared_seq ||
            earlier->event_bytes > MIN(2 * segment->event_bytes, MERGED_BYTES - segment->event_bytes))
            return;
        const Stored__EventBatch *content =
            log_load_segment(region, sealing->view->runner, earlier, sealing->arena, &error);
        if (!content)
            return;
        prepend(sealing, content);
        segment->first_seq = earlier->first_seq;
        segment->event_bytes += earlier->event_bytes;
        g_ptr_array_add(sealing->merged, earlier);
    }
}

gboolean log_store_segment(const Region *region, const Stored__Runner *runner,
                           const Stored__EventBatch *content, Stored__Segment *segment, Arena *arena,
                           GError **error)
{
    g_auto(Vault) vault = { 0 };
    g_autoptr(GBytes) encoded = message_encode(content);
    segment->object = payload_object_name(arena, runner, "segment");
    return own_key_open(region, runner, &vault, error) &&
           (segment->stored_bytes =
                object_put(&vault, "segment", segment->object, binary_from_bytes(encoded), error));
}

static void note_spent(void *name, void *unused, void *objects)
{
    write_objects_note_spent(objects, name);
}

static void give_up_blobs(Change *change, const Sealing *sealing)
{
    g_hash_table_foreach(sealing->spent_blobs, note_spent, change->objects);
    if (sealing->front && inbox_has_ended(&change->mailbox, sealing->front->input))
        write_objects_note_spent(change->objects, sealing->front->payload->blob);
    else if (sealing->front)
        change->mailbox.sealed_front = sealing->front->input;
}

static gboolean swap_for_segment(Change *change, void *arg, GError **error)
{
    const Sealing *sealing = arg;
    const Stored__Segment *segment = &sealing->segment;
    Arena *arena = change->arena;
    if (!g_str_equal(change->runner.id, sealing->view->runner->id) ||
        change->mailbox.sealed_seq != sealing->view->mailbox->sealed_seq)
        return fail(error, ERR_ABORTED, "another scheduler has sealed it");
    if (sealing->merged->len && change->mailbox.shared_seq >= segment->first_seq)
        return fail(error, ERR_ABORTED, "the runner has been forked");
    const char *batches = key_folder(arena, KEYS_BATCHES, &change->runner);
    txn_delete(change->txn, batches, key_numbered(arena, batches, segment->last_seq + 1));
    const char *segments = key_of_member(arena, KEYS_SEGMENTS, &change->runner);
    for (guint i = 0; i < sealing->merged->len; i++) {
        const Stored__Segment *merged = sealing->merged->pdata[i];
        txn_delete(change->txn, key_numbered(arena, segments, merged->last_seq), NULL);
        change->mailbox.sealed_bytes -= merged->stored_bytes;
        write_objects_note_spent(change->objects, merged->object);
    }
    give_up_blobs(change, sealing);
    txn_put(change->txn, key_numbered(arena, segments, segment->last_seq), segment, 0);
    change->breaks_seal = TRUE; /* The log reads the same. */
    change->mailbox.sealed_seq = segment->last_seq;
    change->mailbox.tail_bytes -= sealing->bytes;
    change->mailbox.sealed_bytes += segment->stored_bytes;
    return TRUE;
}

static View *seal_segment(Entry *entry, const View *view, GError **error)
{
    Region *region = entry->region;
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GHashTable) spent_blobs = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GPtrArray) merged = g_ptr_array_new();
    Sealing sealing = { .view = view,
                        .arena = arena,
                        .content = STORED__EVENT_BATCH__INIT,
                        .segment = STORED__SEGMENT__INIT,
                        .spent_blobs = spent_blobs,
                        .merged = merged };
    Stored__Segment *segment = &sealing.segment;
    segment->version = sealing.content.version = FORMAT_VERSION;
    segment->tenant = sealing.content.tenant = view->runner->tenant;
    segment->first_seq = view->mailbox->sealed_seq + 1;
    segment->last_seq = view->mailbox->sealed_seq;
    if (upkeep_space(region->upkeep).is_full) {
        error_set(error, ERR_UNAVAILABLE, "etcd is at its quota");
        return NULL;
    }
    if (!gather(region, &sealing, error))
        return NULL;
    merge_earlier(region, &sealing);
    g_auto(WriteObjects) objects = { .region = region, .runner = view->runner };
    gboolean is_stored = log_store_segment(region, view->runner, &sealing.content, segment, arena, error);
    write_objects_note_stored(&objects, segment->object);
    if (!is_stored)
        return NULL;
    View *after = entry_change(entry, swap_for_segment, &sealing, error);
    objects.outcome = write_outcome_of(*error);
    return after;
}

static gboolean seal_through(Entry *entry, const View *view, uint64_t seq, GError **error)
{
    g_autoptr(View) now = g_rc_box_acquire((View *)view);
    while (now->mailbox->sealed_seq < seq)
        if (!view_replace(&now, seal_segment(entry, now, error)))
            return FALSE;
    return TRUE;
}

typedef struct {
    const char *id;
    uint64_t seq;
} Sharing;

static gboolean note_shared(Change *change, void *arg, GError **error)
{
    const Sharing *sharing = arg;
    change->mailbox.shared_seq = MAX(change->mailbox.shared_seq, sharing->seq);
    return g_str_equal(change->runner.id, sharing->id) ||
           fail(error, ERR_ABORTED, "the runner has been replaced");
}

View *log_share(Entry *entry, const char *id, uint64_t seq, GError **error)
{
    g_autoptr(View) view = entry_change(entry, note_shared, &(Sharing){ id, seq }, error);
    return view && seal_through(entry, view, seq, error) ? g_steal_pointer(&view) : NULL;
}

static void seal_tail(void *arg)
{
    g_autoptr(Entry) entry = arg;
    g_autoptr(GError) error = NULL;
    g_autoptr(View) view = entry_peek(entry, &error);
    if (view)
        seal_through(entry, view, view->mailbox->last_seq, &error);
    if (error && !error_is(error, ERR_ABORTED) && !error_is(error, ERR_NOT_FOUND)) {
        log_runner(warning, entry->name, "seal the log: %s", error->message);
        coro_sleep(PAUSE_AFTER_FAILURE_MS);
    }
    entry->sealing = FALSE;
}

void log_seal_soon(Entry *entry)
{
    if (!entry->sealing) {
        entry->sealing = TRUE;
        coro_spawn(seal_tail, entry_acquire(entry));
    }
}

/* Reads only the oldest batch of each tail, and seals one tail at a time. */
gboolean log_seal_old_tails(Region *region, GError **error)
{
    int64_t old_us = g_get_real_time() - (int64_t)region->config->seal_age_ms * 1000;
    for (g_autofree char *from = g_strdup(KEYS_BATCHES); coro_check(error);) {
        g_autoptr(Arena) arena = arena_new();
        EtcdPage page;
        if (!etcd_read(region->etcd, &(EtcdRange){ from, etcd_prefix_end(arena, KEYS_BATCHES), 1 }, 1, arena,
                       &page, error))
            return FALSE;
        if (!page.count)
            return TRUE;
        g_auto(GStrv) path = g_strsplit(page.pairs->key + strlen(KEYS_BATCHES), "/", 3);
        if (g_strv_length(path) < 3)
            return fail(error, ERR_DAMAGED, "%s is not the key of a batch", page.pairs->key);
        const Stored__EventBatch *batch =
            etcd_decode(page.pairs, &stored__event_batch__descriptor, arena, NULL);
        g_autoptr(Entry) entry = entry_open(region, path[0], path[1]);
        if (batch && batch->n_events && batch->events[0]->time_us < old_us && !entry->sealing) {
            entry->sealing = TRUE;
            seal_tail(entry_acquire(entry));
        }
        g_free(from);
        from = g_strdup(etcd_prefix_end(arena, arena_printf(arena, KEYS_BATCHES "%s/%s/", path[0], path[1])));
    }
    return FALSE;
}
