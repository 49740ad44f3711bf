#include "scheduler/mailbox/mailbox_internal.h"

#define EVENT_OVERHEAD_BYTES 64
#define LIMIT_REPLAY_SPANS 1000

size_t log_event_bytes(const Stored__Event *event)
{
    return EVENT_OVERHEAD_BYTES + payload_size(event->payload);
}

static void extend_replay(Stored__Mailbox *mailbox, uint64_t seq, Arena *arena)
{
    gboolean goes_on = mailbox->n_replay && !mailbox->replay_is_cut;
    size_t last = mailbox->n_replay - goes_on;
    Stored__Span **spans = arena_array(arena, Stored__Span *, last + 1);
    for (size_t i = 0; i < last; i++)
        spans[i] = mailbox->replay[i];
    spans[last] = message_new(arena, &stored__span__descriptor);
    spans[last]->first_seq = goes_on ? mailbox->replay[last]->first_seq : seq;
    spans[last]->last_seq = seq;
    mailbox->replay = spans;
    mailbox->n_replay = last + 1;
    mailbox->replay_is_cut = FALSE;
}

void log_append(RunnerChange *change, Api__EventKind kind, uint64_t input, Stored__Payload *payload)
{
    Stored__Mailbox *mailbox = &change->mailbox;
    Stored__Event *event = message_new(change->arena, &stored__event__descriptor);
    event->seq = ++mailbox->last_seq;
    event->kind = kind;
    event->time_us = g_get_real_time();
    event->input = input;
    event->payload = payload;
    message_append(change->arena, &change->batch, events, event);

    mailbox->tail_bytes += log_event_bytes(event);
    if (kind == KIND(CHECKPOINT))
        mailbox->n_replay = 0;
    if (kind == KIND(CHECKPOINT) || kind == KIND(DELTA))
        extend_replay(mailbox, event->seq, change->arena);
}

void log_append_json(RunnerChange *change, Api__EventKind kind, uint64_t input, json_t *json)
{
    g_autofree char *text = json_dumps(json, JSON_COMPACT);
    json_decref(json);
    log_append(change, kind, input,
               payload_new(change->arena, binary_from_string(arena_strdup(change->arena, text))));
}

gboolean log_flush(RunnerChange *change, GError **error)
{
    Stored__EventBatch *batch = &change->batch;
    if (!batch->n_events)
        return TRUE;
    Stored__Payload **payloads = arena_array(change->arena, Stored__Payload *, batch->n_events);
    for (size_t i = 0; i < batch->n_events; i++)
        payloads[i] = batch->events[i]->payload;
    if (!payloads_spill(change, payloads, batch->n_events, error))
        return FALSE;
    batch->version = FORMAT_VERSION;
    batch->tenant = change->runner.tenant;
    const char *folder = key_folder(change->arena, KEYS_BATCHES, &change->runner);
    txn_put(change->txn, key_numbered(change->arena, folder, change->mailbox.last_seq), batch, 0);
    return TRUE;
}

gboolean log_write_system(RunnerChange *change, json_t *event, GError **error)
{
    log_append_json(change, KIND(SYSTEM), 0, event);
    return log_flush(change, error);
}

gboolean log_go_back(RunnerChange *change, const Stored__Snapshot *snapshot, json_t *event, GError **error)
{
    change->runner.start_disk_seq = snapshot->log_seq;
    change->mailbox.replay = snapshot->replay;
    change->mailbox.n_replay = snapshot->n_replay;
    change->mailbox.replay_is_cut = TRUE;
    json_object_update_new(event, json_pack("{sI sI}", "snapshot", (json_int_t)snapshot->id, "seq",
                                            (json_int_t)snapshot->log_seq));
    return log_write_system(change, event, error) &&
           (snapshot->n_replay < LIMIT_REPLAY_SPANS ||
            fail(error, ERR_EXHAUSTED,
                 "the state of that snapshot comes from %d forks and rewinds since a checkpoint, which is "
                 "the limit",
                 LIMIT_REPLAY_SPANS));
}

void mailbox_erase(RunnerChange *change)
{
    static const char *const prefixes[] = { KEYS_INPUTS, KEYS_RECEIPTS, KEYS_BATCHES, KEYS_TIMERS };
    for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++) {
        const char *folder = key_folder(change->arena, prefixes[i], &change->runner);
        txn_delete(change->txn, folder, etcd_prefix_end(change->arena, folder));
    }
}
