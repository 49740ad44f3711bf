/* What this node has of one runner: a folder with its disk and, unless that is only a cache, a sandbox. Its
 * life decides what happens to it, and the files in ../actions/ carry that out. No call here yields unless it
 * says so. */
#pragma once
#include "common/policy/load.h"
#include "common/store/object.h"
#include "nodeagent/agent/node/node.h"
#include "nodeagent/life/life.h"

/* Counted. */
typedef struct Instance Instance;

/* Returns a reference, or NULL if the node has nothing of that runner. */
Instance *instance_find(const Node *node, const char *id);
/* Returns a reference. A runner that is new to the node is added as an empty cache. */
Instance *instance_obtain(Node *node, const Stored__Assignment *assignment);
Instance *instance_acquire(Instance *instance);
void instance_release(Instance *instance);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Instance, instance_release)
/* Returns a reference to each instance of the node. */
GPtrArray *instances_list(const Node *node);
/* Yields. Deletes an instance that is only a cache. One that has an epoch by then is left alone. */
gboolean instance_delete_cache(Instance *instance, GError **error);

const InstanceLife *instance_life(const Instance *instance);
/* The result lasts until the next yield. */
const Stored__Assignment *instance_assignment(const Instance *instance);
Cluster__Instance *instance_describe(const Instance *instance, Arena *arena);
/* NULL while the disk is not attached. */
const Disk *instance_disk(const Instance *instance);
/* Whether a start, a stop, a hibernation or a repair is under way. */
gboolean instance_is_busy(const Instance *instance);
/* Whether an order to start it is under way, or waits. */
gboolean instance_is_starting(const Instance *instance);
/* What it counts against the node's limits. */
Load instance_load(const Instance *instance);

/* These three ask the life, and add what holds for the whole node: see life.h. */
gboolean instance_is_running(const Instance *instance, uint64_t epoch);
gboolean instance_is_usable(const Instance *instance);
gboolean instance_check_usable(const Instance *instance, GError **error);

/* Passes on to the life that the runner has gone on without the epochs up to `abandoned_epoch`. */
void instance_note_abandoned(Instance *instance, uint64_t abandoned_epoch);
/* Passes on to the life that etcd has no record of `epoch`. */
void instance_note_unknown(Instance *instance, uint64_t epoch);

/* Sets or clears one reason to be frozen. If that is a change, it freezes or thaws to match, and returns
 * TRUE. */
gboolean instance_set_frozen(Instance *instance, FreezeReason reason, gboolean is_frozen);
/* Freezes or thaws every sandbox, after the node's `fenced` or `disk_full` has changed. */
void instances_apply_freeze(Node *node);
