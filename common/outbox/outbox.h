/* Audit events and usage on their way to storage. They are gathered into batches, one tenant's in each, and a
 * batch is sent until it is taken. Past a limit of memory, events are counted instead of kept. */
#pragma once
#include "common/loop/sync.h"
#include "torpor/stored/v1/records.pb-c.h"

#define OUTBOX_BATCH_BYTES ((size_t)96 * 1024)

typedef struct Outbox Outbox;

/* May yield. After ERR_INVALID the batch is given up. */
typedef gboolean (*OutboxSend)(void *context, const Stored__AuditBatch *batch, GError **error);

/* It lives as long as the process. What is added waits a moment for company. */
Outbox *outbox_new(OutboxSend send, void *context);

/* These copy, and never yield. */
void outbox_add_event(Outbox *outbox, const char *tenant, const Api__AuditEvent *event);
void outbox_add_usage(Outbox *outbox, const char *tenant, const Api__Usage *usage);

unsigned outbox_percent_full(const Outbox *outbox);

/* Yields until all that was added before has been taken. FALSE at the deadline. */
gboolean outbox_flush(Outbox *outbox, int64_t deadline);
