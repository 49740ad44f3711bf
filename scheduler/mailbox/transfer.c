#include "scheduler/mailbox/transfer.h"

#include "scheduler/mailbox/mailbox_internal.h"
#include "scheduler/state/runners/receipts.h"

#define MOVE_BATCH_BYTES MIB
/* Each batch that a move sends is written in one transaction, which limits its size. */
#define MOVE_BATCH_RECEIPTS 48

typedef struct {
    SchedulerContext *context;
    const Stored__Runner *runner;
    MoveBatchFunc send;
    void *arg;
    /* The batch that is being filled. */
    Cluster__MoveData parcel;
    Arena *arena;
} Export;

static gboolean flush(Export *export, GError **error)
{
    gboolean ok = export->send(export->arg, &export->parcel, error);
    arena_free(export->arena);
    export->arena = arena_new();
    export->parcel = (Cluster__MoveData)CLUSTER__MOVE_DATA__INIT;
    return ok;
}

static gboolean export_log(Export *export, RunnerHandle *handle, uint64_t seq, uint64_t last_seq,
                           GError **error)
{
    g_autoptr(LogReader) reader = log_reader_new(handle, export->runner->id, ~0U);
    while (seq <= last_seq) {
        Events found;
        if (!coro_check(error) || !log_read(reader, &seq, last_seq, &found, error))
            return FALSE;
        for (size_t i = 0; i < found.n_events; i++)
            message_append(export->arena, &export->parcel, events,
                           message_clone(export->arena, found.events[i]));
        if ((seq > last_seq ||
             protobuf_c_message_get_packed_size(&export->parcel.base) >= MOVE_BATCH_BYTES) &&
            !flush(export, error))
            return FALSE;
    }
    return TRUE;
}

static gboolean export_receipt(void *arg, const EtcdPair *pair, GError **error)
{
    Export *export = arg;
    Cluster__MoveData__Receipt *item = message_new(export->arena, &cluster__move_data__receipt__descriptor);
    item->name = arena_strdup(export->arena, strrchr(pair->key, '/') + 1);
    item->receipt = etcd_decode(pair, &stored__receipt__descriptor, export->arena, error);
    message_append(export->arena, &export->parcel, receipts, item);
    return item->receipt && (export->parcel.n_receipts < MOVE_BATCH_RECEIPTS || flush(export, error));
}

/* After the first round of a move, only a few receipts are new. */
static gboolean export_receipts(Export *export, int64_t revision, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const char *folder = key_folder(arena, KEYS_RECEIPTS, export->runner);
    EtcdRange range = { .from = folder, .to = etcd_prefix_end(arena, folder), .changed_from = revision + 1 };
    EtcdPage page = { 0 };
    gboolean ok =
        revision ? etcd_read(export->context->etcd, &range, 1, arena, &page, error)
                 : etcd_scan(export->context->etcd, folder, &page.revision, export_receipt, export, error);
    for (size_t i = 0; ok && i < page.count; i++)
        ok = export_receipt(export, &page.pairs[i], error);
    export->parcel.receipts_revision = page.revision;
    return ok && ((revision && !page.count) || flush(export, error));
}

static gboolean export_with_payload(Export *export, Stored__Payload **payload, GError **error)
{
    g_auto(Fetcher) fetcher = { .context = export->context, .runner = export->runner };
    Binary data;
    if (!payload_fetch(&fetcher, *payload, export->arena, &data, error))
        return FALSE;
    *payload = payload_new(export->arena, data);
    return flush(export, error);
}

static gboolean export_input(void *arg, const EtcdPair *pair, GError **error)
{
    Export *export = arg;
    export->parcel.input = etcd_decode(pair, &stored__input__descriptor, export->arena, error);
    return export->parcel.input && export_with_payload(export, &export->parcel.input->payload, error);
}

static gboolean export_timer(void *arg, const EtcdPair *pair, GError **error)
{
    Export *export = arg;
    export->parcel.timer = etcd_decode(pair, &stored__timer__descriptor, export->arena, error);
    return export->parcel.timer && export_with_payload(export, &export->parcel.timer->payload, error);
}

static gboolean export_rest(Export *export, RunnerHandle *handle, const RunnerView *view, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(GByteArray) output = g_byte_array_new();
    Etcd *etcd = export->context->etcd;
    if ((mailbox_pending(view->mailbox) &&
         !etcd_scan(etcd, key_folder(arena, KEYS_INPUTS, view->runner), NULL, export_input, export, error)) ||
        (view->mailbox->last_timer_id &&
         !etcd_scan(etcd, key_folder(arena, KEYS_TIMERS, view->runner), NULL, export_timer, export, error)) ||
        !output_load(handle, view, output, error))
        return FALSE;
    export->parcel.output = (Binary){ output->len, output->data };
    return !output->len || flush(export, error);
}

gboolean mailbox_export(RunnerHandle *handle, const RunnerView *view,
                        const Cluster__ReadRunnerRequest *request, MoveBatchFunc send, void *arg,
                        GError **error)
{
    Export export = { .context = handle->context,
                      .runner = view->runner,
                      .send = send,
                      .arg = arg,
                      .parcel = CLUSTER__MOVE_DATA__INIT,
                      .arena = arena_new() };
    gboolean ok = export_log(&export, handle, request->last_seq + 1, view->mailbox->last_seq, error) &&
                  export_receipts(&export, request->receipts_revision, error) &&
                  (view->runner->state != STATE_MOVING || export_rest(&export, handle, view, error));
    arena_free(export.arena);
    return ok;
}

/* ---- The other side */

static gboolean import_events(RunnerChange *change, const Cluster__MoveData *parcel, GError **error)
{
    Stored__Mailbox *mailbox = &change->mailbox;
    Stored__EventBatch content = STORED__EVENT_BATCH__INIT;
    Stored__Segment segment = STORED__SEGMENT__INIT;
    segment.version = content.version = FORMAT_VERSION;
    segment.tenant = content.tenant = change->runner.tenant;
    segment.first_seq = mailbox->last_seq + 1;
    for (size_t i = 0; i < parcel->n_events; i++) {
        const Api__Event *given = parcel->events[i];
        if (given->seq != ++mailbox->last_seq)
            return fail(error, ERR_ABORTED, "event %" PRIu64 " has come out of turn", given->seq);
        Stored__Event *event = message_new(change->arena, &stored__event__descriptor);
        event->seq = given->seq;
        event->kind = given->kind;
        event->time_us = given->time_us;
        event->input = given->input;
        event->payload = payload_new(change->arena, given->data);
        segment.event_bytes += log_event_bytes(event);
        message_append(change->arena, &content, events, event);
    }
    segment.last_seq = mailbox->archived_seq = mailbox->last_seq;
    if (!log_store_segment(change->context, &change->runner, &content, &segment, change->arena, error))
        return FALSE;
    write_objects_note_stored(change->objects, segment.object);
    mailbox->archived_bytes += segment.stored_bytes;
    txn_put(change->txn,
            key_numbered(change->arena, key_of_member(change->arena, KEYS_SEGMENTS, &change->runner),
                         segment.last_seq),
            &segment, 0);
    return TRUE;
}

/* Each imported receipt lasts a whole day again. */
static gboolean import_receipts(RunnerChange *change, const Cluster__MoveData *parcel, GError **error)
{
    const char *folder = key_folder(change->arena, KEYS_RECEIPTS, &change->runner);
    int64_t lease = receipts_lease(change->context, FALSE, error);
    for (size_t i = 0; i < parcel->n_receipts; i++)
        txn_put(change->txn, arena_printf(change->arena, "%s%s", folder, parcel->receipts[i]->name),
                parcel->receipts[i]->receipt, lease);
    return lease != 0;
}

static gboolean import_with_payload(RunnerChange *change, const char *prefix, uint64_t number,
                                    const void *record, Stored__Payload **payload, GError **error)
{
    if (!payloads_spill(change, payload, 1, error))
        return FALSE;
    txn_put(change->txn,
            key_numbered(change->arena, key_folder(change->arena, prefix, &change->runner), number), record,
            0);
    return TRUE;
}

gboolean mailbox_import(RunnerChange *change, const Cluster__MoveData *parcel, GError **error)
{
    Stored__Input *input = parcel->input;
    Stored__Timer *timer = parcel->timer;
    return (!parcel->n_events || import_events(change, parcel, error)) &&
           (!parcel->n_receipts || import_receipts(change, parcel, error)) &&
           (!input ||
            import_with_payload(change, KEYS_INPUTS, input->number, input, &input->payload, error)) &&
           (!timer || import_with_payload(change, KEYS_TIMERS, timer->id, timer, &timer->payload, error)) &&
           (!parcel->output.len ||
            (change->runner.output =
                 output_put(change->context, &change->runner, parcel->output, change->arena, error)));
}

gboolean mailbox_take_over(RunnerChange *change, const Stored__Mailbox *original, GError **error)
{
    Stored__Mailbox own = change->mailbox;
    change->mailbox = *original;
    change->mailbox.archived_seq = own.archived_seq;
    change->mailbox.archived_bytes = own.archived_bytes;
    change->mailbox.tail_bytes = change->mailbox.shared_seq = 0;
    change->mailbox.archived_front = original->front_logged ? original->ended_input + 1 : 0;
    return own.last_seq == original->last_seq ||
           fail(error, ERR_DAMAGED, "the log has arrived up to %" PRIu64 " of %" PRIu64, own.last_seq,
                original->last_seq);
}
