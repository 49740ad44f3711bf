/* Makes sure that etcd holds this cluster, and its present. An etcd that is empty, another cluster's or an
 * older copy would make runners look deleted, and the garbage collector would then delete their objects. So
 * etcd, the store and each node have the cluster's id, and the last two also remember how far etcd had come.
 *
 * With `hold_deletions`, an operator says that etcd has been rejected on purpose. A scheduler then begins a
 * new generation, which is later than any revision of the one before. */
#pragma once
#include "scheduler/state/context.h"

/* Yields, however long etcd is unreachable, and must come before any other write. A mismatch, now or later,
 * ends the process with what to do. */
void continuity_start(SchedulerContext *context);
/* ERR_UNAVAILABLE until the store has been compared with etcd. No garbage may be collected before that. */
gboolean continuity_check_store(const SchedulerContext *context, GError **error);

/* The cluster's identity, for a heartbeat's response. */
Stored__Identity *continuity_describe(const SchedulerContext *context, Arena *arena);
/* Compares etcd with what a node of this cluster has seen. It yields only if the node has seen more than this
 * scheduler. ERR_UNAVAILABLE if etcd has gone back in time. */
gboolean continuity_check_node(SchedulerContext *context, const Stored__Identity *seen, GError **error);

/* Yields. Notes in the store how far etcd has come. */
gboolean continuity_record(SchedulerContext *context, GError **error);
/* Yields. Before the scheduler serves, compares etcd with what some nodes have seen, which is fresher than
 * the mark in the store. It waits while neither nodes nor the store answer. If etcd is behind, its calls fail
 * from then on. */
void continuity_ask_nodes(SchedulerContext *context);
