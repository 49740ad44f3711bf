#include "scheduler/mailbox/parts.h"

#define EVENT_OVERHEAD_BYTES 64

size_t log_event_bytes(const Stored__Event *event)
{
    return EVENT_OVERHEAD_BYTES + payload_size(event->payload);
}

void log_append(Change *change, Api__EventKind kind, uint64_t input, Stored__Payload *payload)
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
        mailbox->checkpoint_seq = event->seq;
}

void log_append_json(Change *change, Api__EventKind kind, uint64_t input, json_t *json)
{
    g_autofree char *text = json_dumps(json, JSON_COMPACT);
    json_decref(json);
    log_append(change, kind, input,
               payload_new(change->arena, binary_from_string(arena_strdup(change->arena, text))));
}

gboolean log_flush(Change *change, GError **error)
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

gboolean log_write_system(Change *change, json_t *event, GError **error)
{
    log_append_json(change, KIND(SYSTEM), 0, event);
    return log_flush(change, error);
}

void mailbox_erase(Change *change)
{
    static const char *const prefixes[] = { KEYS_INPUTS, KEYS_RECEIPTS, KEYS_BATCHES, KEYS_SEGMENTS };
    for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++) {
        const char *folder = key_folder(change->arena, prefixes[i], &change->runner);
        txn_delete(change->txn, folder, etcd_prefix_end(change->arena, folder));
    }
}
