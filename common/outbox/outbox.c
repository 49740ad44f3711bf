#include "common/outbox/outbox.h"

#include "common/base/log.h"
#include "common/crypto/crypto.h"

/* This many full batches take 24 MiB when encoded. */
#define LIMIT_WAITING_BATCHES 256
/* Each tenant may queue this many batches even in a full outbox, so that another tenant's flood drops none of
 * its events. */
#define RESERVED_BATCHES 4
#define DELAY_MS 400

typedef struct {
    Arena *arena;
    Stored__AuditBatch record;
    size_t bytes;
    GHashTable *overflows; /* For each runner, the events that count how many others were dropped. */
} Batch;

struct Outbox {
    OutboxSend send;
    void *context;
    char *name;
    GQueue waiting;
    GHashTable *open; /* The batch that each tenant's additions go to. */
    uint64_t begun, taken, wanted;
    Cond changed;
};

static Batch *open_batch(Outbox *outbox, const char *tenant, gboolean may_overfill)
{
    Batch *batch = g_hash_table_lookup(outbox->open, tenant);
    if (batch && (batch->bytes < OUTBOX_BATCH_BYTES || may_overfill))
        return batch;
    Arena *arena = arena_new();
    batch = arena_copy(arena, &(Batch){ .arena = arena, .record = STORED__AUDIT_BATCH__INIT }, sizeof *batch);
    batch->record.version = FORMAT_VERSION;
    batch->record.tenant = arena_strdup(arena, tenant);
    batch->record.id = arena_printf(arena, "%s-%012" G_GINT64_MODIFIER "x", outbox->name, outbox->begun);
    g_hash_table_replace(outbox->open, batch->record.tenant, batch);
    g_queue_push_tail(&outbox->waiting, batch);
    outbox->begun++;
    cond_broadcast(&outbox->changed);
    return batch;
}

static void *adopt(Batch *batch, const void *message)
{
    batch->bytes += protobuf_c_message_get_packed_size(message) + 4;
    return message_clone(batch->arena, message);
}

static void count_overflow(Batch *batch, const Api__AuditEvent *event)
{
    if (!batch->overflows)
        batch->overflows = g_hash_table_new(g_str_hash, g_str_equal);
    Api__AuditEvent *overflow = g_hash_table_lookup(batch->overflows, event->runner_id);
    if (!overflow) {
        Api__AuditEvent first = API__AUDIT_EVENT__INIT;
        first.time_us = event->time_us;
        first.runner = event->runner;
        first.runner_id = event->runner_id;
        first.owner = event->owner;
        first.kind = API__AUDIT_KIND__AUDIT_KIND_DROPPED;
        first.reason = "the events could not be stored as fast as they came";
        overflow = adopt(batch, &first);
        g_hash_table_insert(batch->overflows, overflow->runner_id, overflow);
        message_append(batch->arena, &batch->record, events, overflow);
    }
    overflow->count += MAX(event->count, 1);
}

unsigned outbox_percent_full(const Outbox *outbox)
{
    return outbox->waiting.length * 100 / LIMIT_WAITING_BATCHES;
}

static gboolean has_used_reserve(const Outbox *outbox, const char *tenant)
{
    int count = 0;
    for (const GList *link = outbox->waiting.tail; link && count <= RESERVED_BATCHES; link = link->prev)
        count += g_str_equal(((Batch *)link->data)->record.tenant, tenant);
    return count > RESERVED_BATCHES;
}

void outbox_add_event(Outbox *outbox, const char *tenant, const Api__AuditEvent *event)
{
    gboolean is_full = outbox->waiting.length >= LIMIT_WAITING_BATCHES && has_used_reserve(outbox, tenant);
    Batch *batch = open_batch(outbox, tenant, is_full);
    if (is_full)
        count_overflow(batch, event);
    else
        message_append(batch->arena, &batch->record, events, adopt(batch, event));
}

/* Usage is never dropped: each runner produces it at a fixed rate, and runners are frozen during an
 * outage. */
void outbox_add_usage(Outbox *outbox, const char *tenant, const Api__Usage *usage)
{
    Batch *batch = open_batch(outbox, tenant, FALSE);
    message_append(batch->arena, &batch->record, usage, adopt(batch, usage));
}

static int by_time(const void *a, const void *b, void *unused)
{
    int64_t first = (*(Api__AuditEvent *const *)a)->time_us, second = (*(Api__AuditEvent *const *)b)->time_us;
    return (first > second) - (first < second);
}

static void send_first(Outbox *outbox)
{
    Batch *batch = g_queue_peek_head(&outbox->waiting);
    if (g_hash_table_lookup(outbox->open, batch->record.tenant) == batch)
        g_hash_table_remove(outbox->open, batch->record.tenant);
    g_qsort_with_data(batch->record.events, (int)batch->record.n_events, sizeof(void *), by_time, NULL);
    for (int64_t delay_ms = 0;; coro_back_off(&delay_ms, 500)) {
        g_autoptr(GError) error = NULL;
        if (outbox->send(outbox->context, &batch->record, &error))
            break;
        if (error_is(error, ERR_INVALID)) {
            log_error("%zu audit events are lost: %s", batch->record.n_events, error->message);
            break;
        }
        if (!delay_ms)
            log_warning("audit events are waiting: %s", error->message);
        delay_ms = MAX(delay_ms, 20);
    }
    g_queue_pop_head(&outbox->waiting);
    g_clear_pointer(&batch->overflows, g_hash_table_unref);
    arena_free(batch->arena);
    outbox->taken++;
    cond_broadcast(&outbox->changed);
}

static void keep_sending(void *arg)
{
    Outbox *outbox = arg;
    for (;;) {
        while (outbox->taken == outbox->begun)
            cond_wait(&outbox->changed, FOREVER);
        int64_t due = deadline_in(DELAY_MS);
        while (outbox->wanted <= outbox->taken && cond_wait(&outbox->changed, due))
            ;
        for (uint64_t last = outbox->begun; outbox->taken < last;)
            send_first(outbox);
    }
}

Outbox *outbox_new(OutboxSend send, void *context)
{
    Outbox *outbox = g_new(Outbox, 1);
    *outbox = (Outbox){ .send = send,
                        .context = context,
                        .name = random_hex(12),
                        .open = g_hash_table_new(g_str_hash, g_str_equal) };
    coro_spawn(keep_sending, outbox);
    return outbox;
}

gboolean outbox_flush(Outbox *outbox, int64_t deadline)
{
    uint64_t wanted = outbox->wanted = outbox->begun;
    cond_broadcast(&outbox->changed);
    while (outbox->taken < wanted)
        if (!cond_wait(&outbox->changed, deadline))
            return FALSE;
    return TRUE;
}
