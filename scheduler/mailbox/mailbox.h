/* A runner's inbox and log. Their recent part is in etcd and the rest in the object store; callers see one of
 * each. Calls that take an error yield. */
#pragma once
#include <jansson.h>

#include "scheduler/state/runners/handle.h"
#include "torpor/cluster/v1/cluster.pb-c.h"

#define KIND(name) API__EVENT_KIND__EVENT_KIND_##name
/* A set of kinds. */
#define KIND_BIT(kind) (1U << (kind))

/* ---- For applications */

/* Appends an input to the inbox, and records that the runner has to wake if it is asleep. */
RunnerView *inbox_send(RunnerHandle *handle, const Api__SendRequest *request, Api__SendResponse *response,
                       GError **error);
/* Cancels a pending input. */
RunnerView *inbox_cancel(RunnerHandle *handle, uint64_t input, Api__CancelResponse *response, GError **error);

typedef struct {
    Api__Event **events;
    size_t n_events;
} Events;

/* Reads the events of the given kinds from one runner's log. */
typedef struct LogReader LogReader;
LogReader *log_reader_new(RunnerHandle *handle, const char *runner_id, unsigned kinds);
void log_reader_free(LogReader *reader);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LogReader, log_reader_free)
/* Returns the next events, about 1 MiB at most and maybe none, and moves *next_seq past them. Everything up
 * to `last_seq` must exist. The events last until the next call. */
gboolean log_read(LogReader *reader, uint64_t *next_seq, uint64_t last_seq, Events *events, GError **error);
/* Raises *from_seq to where the last `count` events of the reader's kinds begin. */
gboolean log_find_tail(LogReader *reader, uint32_t count, uint64_t *from_seq, uint64_t last_seq,
                       GError **error);

/* ---- For nodes. Each is ERR_ABORTED unless the instance is the live one, and on that node. */

gboolean session_check(const Stored__Runner *runner, const char *node, const Cluster__Instance *instance,
                       GError **error);
RunnerView *session_begin(RunnerHandle *handle, const char *node, const Cluster__BeginSessionRequest *request,
                          Cluster__Live *live, GError **error);
/* Writes a process's commits. The response must have room for a log position for each. */
gboolean session_commit(RunnerHandle *handle, const char *node, const Cluster__CommitRequest *request,
                        Cluster__CommitResponse *response, GError **error);
gboolean session_drop_input(RunnerHandle *handle, const char *node, const Cluster__DropInputRequest *request,
                            GError **error);
/* Notes that a process is handling an input. Does nothing if the session or the input has ended. */
gboolean session_log_input(RunnerHandle *handle, const char *node, const Cluster__LogInputRequest *request,
                           GError **error);
RunnerView *session_end(RunnerHandle *handle, const char *node, const Cluster__EndSessionRequest *request,
                        GError **error);
/* Checks the cause and the output with which a node reports the end of a process. */
gboolean session_check_texts(const char *cause, const char *output, GError **error);
/* Ends the current session, so that no process that has already been started can commit. */
void session_fence(Stored__Mailbox *mailbox);
/* Reads the first pending input, which the view must have. ERR_ABORTED if that input has ended meanwhile. */
gboolean inbox_read_front(SchedulerContext *context, const RunnerView *view, Cluster__InboxFront *front,
                          Arena *arena, GError **error);

/* ---- For both: what the runner's processes have printed. Each hibernation that has any replaces the last.
 */

gboolean output_store(RunnerHandle *handle, const char *node, const Cluster__KeepOutputRequest *request,
                      GError **error);
/* Appends what is stored. ERR_ABORTED if that has been replaced since the view was read. */
gboolean output_load(RunnerHandle *handle, const RunnerView *view, GByteArray *output, GError **error);

/* ---- For the reconciler and the sweeper */

/* Ends a change with a system event. Takes the JSON. */
gboolean log_write_system(RunnerChange *change, json_t *event, GError **error);
/* Ends the change of a fork or a rewind with a system event. The next process gets the snapshot's state.
 * Takes the JSON. */
gboolean log_go_back(RunnerChange *change, const Stored__Snapshot *snapshot, json_t *event, GError **error);
/* Adds the deletion of the inbox, the timers and the log's tail to a change. Segments are the garbage
 * collector's. */
void mailbox_erase(RunnerChange *change);
/* Archives the tail of the log into the store, in the background. */
void log_archive_soon(RunnerHandle *handle);
/* Archives the log now, at least up to a position that a fork is to read. ERR_ABORTED if another scheduler is
 * archiving it, or the runner is not the one with that id. */
RunnerView *log_share(RunnerHandle *handle, const char *id, uint64_t seq, GError **error);
/* Archives every tail that is older than the configured age. */
gboolean log_archive_old_tails(SchedulerContext *context, GError **error);
/* Reads a segment from the store, with the key of the runner `reader`. */
Stored__EventBatch *log_load_segment(SchedulerContext *context, const Stored__Runner *reader,
                                     const Stored__Segment *segment, Arena *arena, GError **error);
