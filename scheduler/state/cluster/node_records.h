/* The nodes' records in etcd. Every write of one goes through here. All calls yield. */
#pragma once
#include "scheduler/state/context.h"

/* A write in progress. `node` is a shallow copy: replace what it points to, and never edit that. */
typedef struct {
    const Stored__Node *before; /* NULL if there is none. */
    int64_t revision;
    Stored__Node node;
    Txn *txn; /* For further conditions and writes. */
    Arena *arena;
    gboolean after_conflict;
    gboolean remove;
} NodeChange;

/* Edits the record. It is called again if another write came first. */
typedef gboolean (*NodeFunc)(NodeChange *change, void *arg, GError **error);

/* Changes the records in one transaction. Returns them as they are then, in the arena, and *revision is one
 * at which they were so. */
Stored__Node *node_records_change(const SchedulerContext *context, char *const *names, size_t count,
                                  NodeFunc func, void *arg, int64_t *revision, Arena *arena, GError **error);
/* Changes the record of one node. */
gboolean node_record_change(const SchedulerContext *context, const char *name, NodeFunc func, void *arg,
                            GError **error);

/* Reads a node's record. ERR_NOT_FOUND if there is none, or the node is removed. */
const Stored__Node *node_record_read(const SchedulerContext *context, const char *name, Arena *arena,
                                     GError **error);
/* ERR_NOT_FOUND if the record is NULL, or its node is removed. */
gboolean node_record_check_listed(const Stored__Node *record, const char *name, GError **error);

/* Asks etcd, not this scheduler's cache, whether no runner is placed on the node. */
gboolean node_check_empty(const SchedulerContext *context, const char *name, gboolean *is_empty,
                          GError **error);
