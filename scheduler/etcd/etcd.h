/* A client of etcd. Keys are text and values are stored records. Calls that take an error yield, cannot be
 * cancelled, and try each endpoint in turn. */
#pragma once
#include "common/base/message.h"
#include "common/loop/coro.h"
#include "torpor/config/v1/config.pb-c.h"

typedef struct Etcd Etcd;

/* It lives as long as the process, and so must the config. An endpoint that is not a URL of https is plain
 * text. */
Etcd *etcd_new(const Config__Etcd *config);
/* Whether the last request was answered. */
gboolean etcd_is_reachable(const Etcd *etcd);
/* How often a member has failed a request with ERR_UNAVAILABLE, as it does a write under an unknown lease. */
uint64_t etcd_failures(const Etcd *etcd);

/* The highest revision that etcd has answered with. While etcd is behind it, calls are ERR_UNAVAILABLE. */
int64_t etcd_highest_revision(const Etcd *etcd);
/* Yields. Raises that revision to one which someone else has seen, and holds etcd against it. */
gboolean etcd_expect_revision(Etcd *etcd, int64_t revision, GError **error);

typedef struct {
    const char *from;
    const char *to; /* Exclusive. NULL for the one key. */
    size_t limit;
    int64_t revision; /* Zero for the newest. */
    gboolean descending;
    int64_t changed_from; /* If not zero: only keys last changed at or after this revision, in that order. */
} EtcdRange;

typedef struct {
    const char *key;
    Binary value;
    int64_t revision; /* Of its last change. */
    int64_t writes;   /* How often it has been put since it was made. */
} EtcdPair;

typedef struct {
    EtcdPair *pairs;
    size_t count;
    gboolean more;
    size_t total;     /* Of the range, whatever the limit. */
    int64_t revision; /* Of the whole store. */
} EtcdPage;

/* The end of the range of keys that start with `prefix`, and the first possible key after `key`. */
char *etcd_prefix_end(Arena *arena, const char *prefix);
char *etcd_key_after(Arena *arena, const char *key);

/* Reads the ranges at one revision, into as many pages. */
gboolean etcd_read(Etcd *etcd, const EtcdRange *ranges, size_t count, Arena *arena, EtcdPage *pages,
                   GError **error);
/* Calls `func`, which may yield, for each key under a prefix. The pair lasts for the call. If `revision` is
 * not NULL, all keys are read at that one; zero is replaced by the newest. */
typedef gboolean (*EtcdPairFunc)(void *arg, const EtcdPair *pair, GError **error);
gboolean etcd_scan(Etcd *etcd, const char *prefix, int64_t *revision, EtcdPairFunc func, void *arg,
                   GError **error);
/* NULL with no error if there is no such key. */
void *etcd_get(Etcd *etcd, const char *key, const MessageType *type, Arena *arena, GError **error);
/* The same, with what txn_require() needs: zero if there is no such key. */
void *etcd_get_with_revision(Etcd *etcd, const char *key, const MessageType *type, int64_t *revision,
                             Arena *arena, GError **error);
void *etcd_decode(const EtcdPair *pair, const MessageType *type, Arena *arena, GError **error);

/* Zero on failure. */
int64_t etcd_lease_grant(Etcd *etcd, int64_t seconds, GError **error);
/* ERR_NOT_FOUND if it has expired. */
gboolean etcd_lease_renew(Etcd *etcd, int64_t lease, GError **error);
/* Deletes the keys under a prefix, with no condition. Unlike a transaction, it works while etcd is full. */
gboolean etcd_delete_prefix(Etcd *etcd, const char *prefix, GError **error);
/* Forgets the history before a revision. */
gboolean etcd_compact(Etcd *etcd, int64_t revision, GError **error);
