/* Follows the keys under a prefix, for the life of the process. */
#pragma once
#include "scheduler/etcd/etcd.h"

/* The hooks must not yield. */
typedef struct {
    const char *prefix;
    gboolean changes_only; /* The keys that exist are never listed. */
    /* Changes may have been missed: forget all. Unless `changes_only`, `changed` is then called for each key,
     * with no yield in between. This comes first, after a broken watch, and every minute, since a watch of
     * etcd 3.4 can lose events. */
    void (*reset)(void *context, int64_t revision);
    /* The value is empty for a deleted key. */
    void (*changed)(void *context, const EtcdPair *pair);
    void *context;
} Mirror;

/* Yields until the first `reset`, however long etcd is away. */
void mirror_start(Etcd *etcd, const Mirror *mirror);
/* For `changed`. NULL for a deleted key, and for a damaged record, which is logged. */
void *mirror_decode(const EtcdPair *pair, const MessageType *type, Arena *arena);
/* Yields, for a second at most, until the hooks have raised *seen to the revision. */
void mirror_await(const int64_t *seen, int64_t revision);
