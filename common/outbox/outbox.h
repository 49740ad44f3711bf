/* Queues audit events and usage for storage. Each batch belongs to one tenant, and is sent again until it is
 * accepted. Past a memory limit, events are only counted. */
#pragma once
#include "common/loop/sync.h"
#include "torpor/stored/v1/records.pb-c.h"

#define OUTBOX_BATCH_BYTES ((size_t)96 * 1024)

typedef struct Outbox Outbox;

/* Sends one batch, and may yield. After ERR_INVALID the batch is dropped. */
typedef gboolean (*OutboxSend)(void *context, const Stored__AuditBatch *batch, GError **error);

/* The outbox lives as long as the process. It waits a moment before it sends, so that events share a
 * batch. */
Outbox *outbox_new(OutboxSend send, void *context);

/* These copy, and never yield. */
void outbox_add_event(Outbox *outbox, const char *tenant, const Api__AuditEvent *event);
void outbox_add_usage(Outbox *outbox, const char *tenant, const Api__Usage *usage);

unsigned outbox_percent_full(const Outbox *outbox);

/* Yields until everything that was added earlier has been accepted. Returns FALSE at the deadline. */
gboolean outbox_flush(Outbox *outbox, int64_t deadline);
