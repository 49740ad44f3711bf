/* Moves the tail of a log from etcd into segments: the object first, then one transaction that swaps them. */
#include "common/base/log.h"
#include "scheduler/mailbox/parts.h"
#include "scheduler/state/vaults.h"

#define PAUSE_AFTER_FAILURE_MS 1000

typedef struct {
    const View *view;
    Arena *arena;
    Stored__EventBatch content;
    Stored__Segment segment;
    size_t bytes;
    GHashTable *spent_blobs;
    size_t stored_bytes;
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
        if (*event->payload->blob && !shared)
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
    g_auto(Fetcher) fetcher = { region, sealing->view->runner->tenant };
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

static gboolean swap_for_segment(Change *change, void *arg, GError **error)
{
    const Sealing *sealing = arg;
    const Stored__Segment *segment = &sealing->segment;
    Arena *arena = change->arena;
    if (!g_str_equal(change->runner.id, sealing->view->runner->id) ||
        change->mailbox.sealed_seq + 1 != segment->first_seq)
        return fail(error, ERR_ABORTED, "another scheduler has sealed it");
    const char *batches = key_folder(arena, KEYS_BATCHES, &change->runner);
    txn_delete(change->txn, batches, key_numbered(arena, batches, segment->last_seq + 1));
    txn_put(change->txn,
            key_numbered(arena, key_of_member(arena, KEYS_SEGMENTS, &change->runner), segment->last_seq),
            segment, 0);
    change->mailbox.sealed_seq = segment->last_seq;
    change->mailbox.tail_bytes -= sealing->bytes;
    change->mailbox.sealed_bytes += sealing->stored_bytes;
    return TRUE;
}

static View *seal_segment(Entry *entry, const View *view, GError **error)
{
    Region *region = entry->region;
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GHashTable) spent_blobs = g_hash_table_new(g_str_hash, g_str_equal);
    Sealing sealing = { view, arena, STORED__EVENT_BATCH__INIT, STORED__SEGMENT__INIT, 0, spent_blobs };
    Stored__Segment *segment = &sealing.segment;
    segment->version = sealing.content.version = FORMAT_VERSION;
    segment->tenant = sealing.content.tenant = view->runner->tenant;
    segment->first_seq = view->mailbox->sealed_seq + 1;
    segment->last_seq = view->mailbox->sealed_seq;
    segment->object = payload_object_name(arena, view->runner, "segment");
    const Vault *vault = vaults_get(region->vaults, entry->tenant, error);
    if (!vault || !gather(region, &sealing, error))
        return NULL;
    g_autoptr(GBytes) content = message_encode(&sealing.content);
    sealing.stored_bytes = object_put(vault, "segment", segment->object, binary_from_bytes(content), error);
    if (!sealing.stored_bytes)
        return NULL;

    /* An object that fails to be deleted is only wasted room. */
    View *after = entry_change(entry, swap_for_segment, &sealing, error);
    if (error_is(*error, ERR_ABORTED) || error_is(*error, ERR_NOT_FOUND))
        store_delete(region->store, segment->object, NULL);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, spent_blobs);
    for (void *blob; after && g_hash_table_iter_next(&iterator, &blob, NULL);)
        store_delete(region->store, blob, NULL);
    return after;
}

gboolean log_seal_through(Entry *entry, const View *view, uint64_t seq, GError **error)
{
    g_autoptr(View) now = g_rc_box_acquire((View *)view);
    while (now->mailbox->sealed_seq < seq)
        if (!view_replace(&now, seal_segment(entry, now, error)))
            return FALSE;
    return TRUE;
}

static void seal_tail(void *arg)
{
    g_autoptr(Entry) entry = arg;
    g_autoptr(GError) error = NULL;
    g_autoptr(View) view = entry_peek(entry, &error);
    if (view)
        log_seal_through(entry, view, view->mailbox->last_seq, &error);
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
