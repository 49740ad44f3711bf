/* Does what a runner's record still calls for. Every step can be repeated, by any scheduler, so whatever a
 * crash has left half done is finished from the record alone. */
#pragma once
#include "scheduler/mailbox/mailbox.h"

/* For a call of a node that moves a disk. */
#define TRANSFER_TIMEOUT_MS (3600 * 1000L)

/* Works in the background until nothing is left to do. What keeps failing is left to the sweeper. */
void reconcile_soon(Entry *entry);
/* The same, unless the view shows that there is no need. */
void reconcile_if_due(Entry *entry, const View *view);

/* Single steps, for callers that wait for them. All yield. */

/* Applies a cause to the runner with that id. */
View *reconcile_apply(Entry *entry, const char *id, const Cause *cause, GError **error);
/* Ends the instance on a node, and returns whether the node has heard. If not, it learns from its next
 * heartbeat. */
gboolean reconcile_stop(const Region *region, const Stored__Runner *runner, const char *node,
                        gboolean remove_disk);
/* Frees the name of a runner that is being deleted. */
gboolean reconcile_destroy(Entry *entry, const Stored__Runner *runner, GError **error);

/* Notes in the record which processes a node has ended. Returns them for a system event, or NULL if there are
 * none. */
json_t *reconcile_note_ended(Change *change, char *const *processes, size_t count);

Cluster__Instance *instance_of(const Stored__Runner *runner, Arena *arena);
/* These two yield. The first is the request for StartRunner, and borrows from the record. */
Cluster__StartRunnerRequest *start_request_of(const Region *region, const Stored__Runner *runner,
                                              Arena *arena, GError **error);
Cluster__DataKey *data_key_of(const Region *region, const Stored__Runner *runner, Arena *arena,
                              GError **error);
