/* What the files of this module share. */
#pragma once
#include "proto/limits.h"
#include "scheduler/mailbox/mailbox.h"

/* A segment ends with the batch that takes it past SEGMENT_BYTES. */
#define SEGMENT_BYTES (4 * MIB)
#define OBJECT_LIMIT_BYTES (32 * MIB)

/* ---- payload.c */

Stored__Payload *payload_new(Arena *arena, Binary data);
size_t payload_size(const Stored__Payload *payload);
/* A new name for one of the runner's objects. */
char *payload_object_name(Arena *arena, const Stored__Runner *runner, const char *kind);
/* Whether payloads_spill() would now store a blob for so many payloads, of that size in sum. */
gboolean payloads_need_blob(const RunnerChange *change, size_t bytes, size_t count);
/* Yields. If the payloads are too much for etcd, moves their data into one blob. */
gboolean payloads_spill(const RunnerChange *change, Stored__Payload **payloads, size_t count, GError **error);

/* Brings spilled data back. It keeps the last blob, which the next payload is likely to be in. */
typedef struct {
    SchedulerContext *context;
    const Stored__Runner *runner;
    char *name;
    GBytes *content;
} Fetcher;
gboolean payload_fetch(Fetcher *fetcher, const Stored__Payload *payload, Arena *arena, Binary *data,
                       GError **error);
void fetcher_clear(Fetcher *fetcher);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Fetcher, fetcher_clear)

/* ---- append.c */

void log_append(RunnerChange *change, Api__EventKind kind, uint64_t input, Stored__Payload *payload);
/* Appends an event whose payload is JSON. Takes the JSON. */
void log_append_json(RunnerChange *change, Api__EventKind kind, uint64_t input, json_t *json);
/* Yields. Adds what was appended to the transaction: once, at the end of a change. */
gboolean log_flush(RunnerChange *change, GError **error);
/* What an event adds to Mailbox.tail_bytes. */
size_t log_event_bytes(const Stored__Event *event);

/* ---- read.c */

/* Yields. Reads the tail's batches from the one that has `seq`. There are none if that batch has been
 * archived. */
gboolean log_read_batches(SchedulerContext *context, const Stored__Runner *runner, uint64_t seq, Arena *arena,
                          GPtrArray *batches, GError **error);

/* ---- archive.c */

/* Yields. Stores the events, and sets the segment's object name and size. */
gboolean log_store_segment(const SchedulerContext *context, const Stored__Runner *runner,
                           const Stored__EventBatch *content, Stored__Segment *segment, Arena *arena,
                           GError **error);

/* ---- output.c */

/* Yields. Returns the name of the new object. */
char *output_put(const SchedulerContext *context, const Stored__Runner *runner, Binary data, Arena *arena,
                 GError **error);

/* ---- inbox.c */

gboolean inbox_has_ended(const Stored__Mailbox *mailbox, uint64_t number);
/* Whether the runner takes inputs at all. */
gboolean inbox_check_open(const Stored__Runner *runner, GError **error);

/* Yields. Appends an input, and records that the runner has to wake if it is asleep. */
gboolean inbox_append(RunnerChange *change, Binary data, GError **error);
/* Yields. Appends the `input` event of the first pending input, unless the log has it. */
gboolean inbox_log_front(RunnerChange *change, GError **error);
/* Yields. Ends a pending input with its `done` event. */
gboolean inbox_end(RunnerChange *change, uint64_t number, const char *status, GError **error);
/* Yields. Ends a pending input with a `done` event of this JSON, which it takes. */
gboolean inbox_end_with(RunnerChange *change, uint64_t number, json_t *taken, GError **error);
