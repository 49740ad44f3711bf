/* What this node has of one runner: a folder with its disk and, unless that is only a cache, a sandbox. The
 * calls that change an instance yield, and take turns. */
#pragma once
#include "nodeagent/agent/node.h"
#include "nodeagent/runner/seat.h"

/* Counted. */
typedef struct {
    Node *node;
    char *id, *folder;
    Stored__Assignment *assignment;
    Arena *arena; /* Of the assignment. */
    Lock turn;
    Volume *volume;
    Coro *keeper;
    Seat seat;
    uint64_t ended_epoch;
    gboolean paused;  /* For a snapshot. */
    gboolean stale;   /* Its epoch no longer stands, and it is about to be stopped. */
    gboolean broken;  /* Its disk is beyond use. */
    gboolean removed; /* From the node's table. */
} Instance;

/* A reference, or NULL. */
Instance *instance_find(const Node *node, const char *id);
/* A reference to it, which is added to the node's table if need be. */
Instance *instance_obtain(Node *node, const Stored__Assignment *assignment);
void instance_release(Instance *instance);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Instance, instance_release)

gboolean instance_start(Instance *instance, const Cluster__StartRunnerRequest *request, GError **error);
/* The result lasts until the next yield. */
const Stored__SnapshotRef *instance_snapshot(Instance *instance,
                                             const Cluster__SnapshotRunnerRequest *request, GError **error);
gboolean instance_stop(Instance *instance, uint64_t epoch, gboolean remove_disk, GError **error);

/* Fills the table from the state folder, and clears away what has no instance. Sandboxes are left running. */
gboolean instances_load(Node *node, GError **error);
/* Ends the sandbox and detaches the disk, but keeps the instance, as a reboot would. */
gboolean instance_shut_down(Instance *instance, GError **error);

/* These never yield. */
/* Whether the instance of that epoch is here and may run. */
gboolean instance_is_running(const Instance *instance, uint64_t epoch);
/* Freezes or thaws the processes, as the node's and the instance's flags have it. */
void instance_apply_freeze(const Instance *instance);
Cluster__Instance *instance_describe(const Instance *instance, Arena *arena);
