/* Follows the keys under a prefix, for the life of the process. */
#pragma once
#include "scheduler/etcd/etcd.h"

/* The hooks must not yield. */
typedef struct {
    const char *prefix;
    gboolean changes_only; /* If set, the keys that already exist are never listed. */
    /* Called when changes may have been missed, so the caller must forget all keys. Unless `changes_only` is
     * set, `changed` is then called for each key, with no yield in between. A reset happens at the start,
     * after a broken watch, and every minute, because a watch of etcd 3.4 can lose events. */
    void (*reset)(void *context, int64_t revision);
    /* The value is empty for a deleted key. */
    void (*changed)(void *context, const EtcdPair *pair);
    void *context;
} Mirror;

/* Yields until etcd answers and the first `reset` has been called. */
void mirror_start(Etcd *etcd, const Mirror *mirror);
/* Decodes a pair for the `changed` hook. Returns NULL for a deleted key, and for a damaged record, which it
 * logs. */
void *mirror_decode(const EtcdPair *pair, const MessageType *type, Arena *arena);
/* Yields, for a second at most, until the hooks have raised *seen to the revision. */
void mirror_await(const int64_t *seen, int64_t revision);
