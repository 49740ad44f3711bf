/* The lifecycle events. Each is written with its change, and every scheduler has the last ones in memory. */
#pragma once
#include "common/loop/sync.h"
#include "scheduler/core/happening.h"
#include "scheduler/state/region.h"

typedef struct Chronicle Chronicle;

/* Yields until it has those that are kept. */
Chronicle *chronicle_follow(Etcd *etcd);

/* Both do nothing for an event with no kind. The second is for when the transaction has landed. */
void chronicle_add(Txn *txn, const char *tenant, Api__LifecycleEvent event);
void chronicle_count(Api__LifecycleKind kind);

/* Returns copies of the next events that the tenant may see, as many as suit a message, and moves the cursor.
 * If that stays, there are none yet. */
GPtrArray *chronicle_read(const Chronicle *chronicle, const char *tenant, int64_t *cursor, Arena *arena,
                          GError **error);
Cond *chronicle_grown(Chronicle *chronicle);

/* Yields. Deletes the oldest, until about `keep` are left. */
gboolean chronicle_trim(const Chronicle *chronicle, size_t keep, GError **error);
