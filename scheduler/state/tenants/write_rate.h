/* Limits how fast one tenant writes to etcd through this scheduler, so that compaction keeps up with the
 * history. The limits follow from etcd's quota. */
#pragma once
#include "scheduler/state/context.h"

typedef enum {
    WRITE_ORDINARY, /* The write waits until the rate allows it, and is refused if that is too far off. */
    WRITE_NEEDED,   /* It waits briefly at most: others depend on it, as a drain does on a hibernation. */
    WRITE_PROMPT,   /* It never waits: it makes room, or is made in a sweep that serves all tenants. */
} WriteKind;

/* Yields if the tenant is past its rate. ERR_EXHAUSTED, and then the bytes are not counted. */
gboolean write_rate_take(const SchedulerContext *context, const char *tenant, size_t bytes, WriteKind kind,
                         GError **error);

/* How long an ordinary write of the tenant would wait now. It is negative while a burst is left. */
int64_t write_rate_wait_ms(const SchedulerContext *context, const char *tenant);

/* Payloads of some KiB can be kept in etcd or in the store. This says whether the tenant may put more in
 * etcd. That rate is lower than the one for writes, so that payloads do not slow the tenant down. */
gboolean write_rate_has_payload_room(const SchedulerContext *context, const char *tenant, size_t bytes);
/* Counts a payload that the tenant has put in etcd. */
void write_rate_count_payload(const SchedulerContext *context, const char *tenant, size_t bytes);
