/* What the files of this module share. */
#pragma once
#include "proto/limits.h"
#include "scheduler/audit/audit_log.h"

#define SEGMENT_KIND "audit"
#define SEGMENT_BYTES (4 * MIB)

/* A segment's name says what it spans, so the store is its own index. */
typedef struct {
    int64_t first, last; /* Revisions. */
    int64_t oldest_us, newest_us;
} Span;

char *span_name(const char *tenant, Span span, Arena *arena);
gboolean span_parse(const char *name, Span *span);
/* Sorted. */
GStrv segments_list(const SchedulerContext *context, const char *tenant, GError **error);

typedef struct {
    Stored__AuditHead *head;
    int64_t head_revision;
    EtcdPage page;
} Tail;

/* The head, and at the same moment the first batches in etcd after a revision. */
gboolean tail_read(const SchedulerContext *context, const char *tenant, int64_t after, Tail *tail,
                   Arena *arena, GError **error);
Stored__AuditBatch *tail_batch(const EtcdPair *pair, Arena *arena, GError **error);
