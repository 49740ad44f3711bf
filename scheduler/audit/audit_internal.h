/* What the files of this module share. */
#pragma once
#include "proto/limits.h"
#include "scheduler/audit/audit_log.h"

#define SEGMENT_KIND "audit"
#define SEGMENT_BYTES (4 * MIB)

/* A segment's name says what it spans, so the store is its own index. */
typedef struct {
    int64_t first, last; /* The etcd revisions of its first and last batch. */
    int64_t oldest_us, newest_us;
} Span;

char *span_name(const char *tenant, Span span, Arena *arena);
gboolean span_parse(const char *name, Span *span);
/* Lists the names of a tenant's segments, sorted. */
GStrv segments_list(const SchedulerContext *context, const char *tenant, GError **error);

typedef struct {
    Stored__AuditHead *head;
    int64_t head_revision;
    EtcdPage page;
} Tail;

/* Reads the tenant's head record and, at the same revision, the first batches in etcd that follow `after`. */
gboolean tail_read(const SchedulerContext *context, const char *tenant, int64_t after, Tail *tail,
                   Arena *arena, GError **error);
Stored__AuditBatch *tail_batch(const EtcdPair *pair, Arena *arena, GError **error);
