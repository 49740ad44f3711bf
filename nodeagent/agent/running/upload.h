/* Takes an instance's disk to the store. One upload runs at a time. The calls yield, end early if they are
 * cancelled, and have a disk that has failed repaired. */
#pragma once
#include "nodeagent/agent/instance/instance.h"

/* Part of an instance. */
typedef struct {
    Lock lock;
    Coro *holder;         /* The coroutine that holds the lock. */
    uint64_t last_number; /* The number of the last upload, or zero until a scheduler has told it. */
    uint64_t
        stored_writes; /* instance_count_writes() when the disk was last stored, or UINT64_MAX if unknown. */
} Uploads;

/* Commits a snapshot while the runner goes on. The runner's writes wait only while a little is copied. */
gboolean upload_now(Instance *instance, GError **error);
/* Does what upload_now() does, unless the disk is as in its last snapshot. */
gboolean upload_if_changed(Instance *instance, GError **error);
/* Sends a session's commit together with a snapshot, so that both land or neither does. */
Cluster__CommitResponse *upload_with_commit(Instance *instance, Cluster__CommitRequest *request, Arena *arena,
                                            GError **error);

/* For a runner whose processes are frozen for good. It saves the snapshot in the assignment, for the
 * scheduler to commit, with the names of the `ended` processes. It may leave the disk frozen. */
gboolean upload_last(Instance *instance, uint64_t hibernation, const GPtrArray *ended, GError **error);

/* Makes the disk durable on this node alone. FALSE if that is not possible now. */
gboolean upload_flush(Instance *instance);
/* For a sandbox that has ended: whether the disk is known to be as in its last snapshot. */
gboolean upload_is_needless(const Instance *instance);

/* Never yields. Cancels whoever is uploading. */
void upload_cancel(const Instance *instance);
