/* What callers do with a runner's snapshots. All calls yield. */
#pragma once
#include "scheduler/state/entry.h"

/* *snapshot is set to a copy in the arena. */
View *history_save(Entry *entry, const char *idempotency_key, const Stored__Snapshot **snapshot, Arena *arena,
                   GError **error);
View *history_delete(Entry *entry, uint64_t id, GError **error);
View *history_rewind(Entry *entry, const Api__RewindRunnerRequest *request, GError **error);
/* Returns the new runner. */
View *history_fork(Entry *parent, Entry *entry, const Api__ForkRunnerRequest *request, GError **error);

/* Makes the newest snapshot at least as new as the call. If the runner is not live, it is. */
gboolean history_store_disk(Entry *entry, GError **error);
