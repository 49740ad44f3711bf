/* The lifecycle events. Each is written with its change, and every scheduler has the last ones in memory. */
#pragma once
#include "common/loop/sync.h"
#include "scheduler/core/lifecycle_event.h"
#include "scheduler/state/context.h"

typedef struct LifecycleLog LifecycleLog;

/* Yields until it has those that are kept. */
LifecycleLog *lifecycle_log_follow(Etcd *etcd);

/* Adds the write of an event to a transaction. It does nothing for an event with no kind. */
void lifecycle_log_add(Txn *txn, const char *tenant, Api__LifecycleEvent event);
/* Counts an event in the metrics, once its transaction has committed. */
void lifecycle_log_count(Api__LifecycleKind kind);

/* Returns copies of the next events that the tenant may see, as many as suit a message, and moves the cursor.
 * If that stays, there are none yet. */
GPtrArray *lifecycle_log_read(const LifecycleLog *lifecycle_log, const char *tenant, int64_t *cursor,
                              Arena *arena, GError **error);
/* The condition that is broadcast when there are new events. */
Cond *lifecycle_log_grown(LifecycleLog *lifecycle_log);

/* Yields. Deletes the oldest, until about `keep` are left. */
gboolean lifecycle_log_trim(const LifecycleLog *lifecycle_log, size_t keep, GError **error);
