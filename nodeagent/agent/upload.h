/* Takes an instance's disk to the store. One upload runs at a time. The calls yield, end early if they are
 * cancelled, and have a disk that has failed repaired. */
#pragma once
#include "nodeagent/agent/instance.h"

/* These three commit a snapshot while the runner goes on. Its writes wait only while a little is copied. */
gboolean upload_now(Instance *instance, GError **error);
gboolean upload_if_changed(Instance *instance, GError **error);
Cluster__CommitResponse *upload_with_commit(Instance *instance, Cluster__CommitRequest *request, Arena *arena,
                                            GError **error);

/* For a runner whose processes are frozen for good. It saves the snapshot in the assignment, for the
 * scheduler to commit, with the names of the `ended` processes. It may leave the volume frozen. */
gboolean upload_last(Instance *instance, uint64_t hibernation, const GPtrArray *ended, GError **error);

/* Makes the disk durable on this node alone. FALSE if that is not possible now. */
gboolean upload_flush(Instance *instance);
/* For a sandbox that has ended: whether the disk is known to be as in its last snapshot. */
gboolean upload_is_needless(const Instance *instance);

/* Never yields. Cancels whoever is uploading. */
void upload_cancel(const Instance *instance);
