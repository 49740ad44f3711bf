/* A client of etcd. Keys are text and values are stored records. Calls that take an error yield, cannot be
 * cancelled, and try each endpoint in turn. */
#pragma once
#include "common/base/message.h"
#include "common/loop/coro.h"
#include "torpor/config/v1/config.pb-c.h"

typedef struct Etcd Etcd;

/* The client lives as long as the process, and so must the config. Only an endpoint that starts with https:
 * uses TLS. */
Etcd *etcd_new(const Config__Etcd *config);
/* Whether the last request was answered. */
gboolean etcd_is_reachable(const Etcd *etcd);
/* Counts the requests that have failed with ERR_UNAVAILABLE or ERR_TIMEOUT. That includes writes under a
 * lease that etcd does not know. */
uint64_t etcd_failures(const Etcd *etcd);

/* The highest revision that etcd has answered with. While etcd is at a lower one, calls fail with
 * ERR_UNAVAILABLE. */
int64_t etcd_highest_revision(const Etcd *etcd);
/* Yields. Raises the highest revision to one that another daemon has seen, and checks that etcd has reached
 * it. */
gboolean etcd_expect_revision(Etcd *etcd, int64_t revision, GError **error);

typedef struct {
    const char *from;
    const char *to; /* The end of the range, which is exclusive. NULL reads only the key `from`. */
    size_t limit;
    int64_t revision; /* Zero for the newest. */
    gboolean descending;
    /* If not zero, only keys that were last changed at or after this revision are read, in the order of their
     * changes. */
    int64_t changed_from;
} EtcdRange;

typedef struct {
    const char *key;
    Binary value;
    int64_t revision; /* The revision of the key's last change. */
    int64_t writes;   /* How often the key has been written since it was created. */
} EtcdPair;

typedef struct {
    EtcdPair *pairs;
    size_t count;
    gboolean more;
    size_t total;     /* The number of keys in the range, whatever the limit. */
    int64_t revision; /* The current revision of etcd. */
} EtcdPage;

/* The end of the range of keys that start with `prefix`, and the first possible key after `key`. */
char *etcd_prefix_end(Arena *arena, const char *prefix);
char *etcd_key_after(Arena *arena, const char *key);

/* Reads all ranges at one revision, into one page for each range. */
gboolean etcd_read(Etcd *etcd, const EtcdRange *ranges, size_t count, Arena *arena, EtcdPage *pages,
                   GError **error);
/* etcd_scan() calls `func`, which may yield, for each key under a prefix. The pair is valid during that call.
 * If `revision` is not NULL, all keys are read at *revision; if that is zero, it is set to the newest
 * revision. */
typedef gboolean (*EtcdPairFunc)(void *arg, const EtcdPair *pair, GError **error);
gboolean etcd_scan(Etcd *etcd, const char *prefix, int64_t *revision, EtcdPairFunc func, void *arg,
                   GError **error);
/* NULL with no error if there is no such key. */
void *etcd_get(Etcd *etcd, const char *key, const MessageType *type, Arena *arena, GError **error);
/* Like etcd_get(), and also sets the revision that txn_require() needs, which is zero if there is no such
 * key. */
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
