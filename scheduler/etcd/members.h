/* Private to this module: sends each call to whichever member of etcd answers. */
#pragma once
#include "common/loop/sync.h"
#include "scheduler/etcd/transport.h"

/* etcd's default limit on the conditions, or on the operations, of one transaction. */
#define ETCD_LIMIT_OPERATIONS 128

typedef struct Members Members;

struct Etcd {
    Members *members;
    const Config__Etcd *config;
    GQueue reading; /* Reads of single keys that have not been sent. */
    GQueue writing; /* Grouped transactions that have not been sent. */
    int senders;    /* The number of coroutines that are sending them. */
};

typedef enum {
    METHOD_TXN,
    METHOD_COMPACT,
    METHOD_GRANT,
    METHOD_RENEW,
    METHOD_RANGE,
    METHOD_DELETE,
    METHOD_STATUS,
    METHOD_DEFRAGMENT,
    METHOD_ALARM,
} Method;

/* What this process's own calls reveal about the space in etcd. */
typedef struct {
    /* Once `written_bytes` exceeds `noticed_bytes`, `changed` is broadcast. */
    size_t written_bytes, noticed_bytes;
    gboolean is_refusing; /* A call has met the NOSPACE alarm, which also broadcasts `changed`. */
    Cond changed;
} Pressure;

Members *members_new(const Config__Etcd *config);
gboolean members_are_reachable(const Members *members);
uint64_t members_failures(const Members *members);
/* Yields, and cannot be cancelled. Unless `repeated` is NULL, it is set if the request may have reached etcd
 * more than once. A full etcd gives ERR_UNAVAILABLE with REASON_ETCD_FULL, since it may have made the write
 * all the same. */
void *members_call(Members *members, Method method, const void *request, gboolean *repeated, Arena *arena,
                   GError **error);
/* Like members_call(), but does not compare the answer's revision with the watermark. */
void *members_send(Members *members, Method method, const void *request, gboolean *repeated, Arena *arena,
                   GError **error);
/* Yields. Calls the member with that index in the config. A failure does not change the current member. */
void *members_call_one(Members *members, size_t index, Method method, const void *request, int64_t timeout_ms,
                       Arena *arena, GError **error);
/* Returns the index of the member that calls go to. */
size_t members_current(const Members *members);
/* Makes calls go to the next member, if they now go to this one. */
void members_avoid(Members *members, size_t index);
Pressure *members_pressure(Members *members);
/* Yields. Starts a watch on the current member. The watch fails when other calls abandon that member. */
EtcdWatch *members_watch(Members *members, const Etcd__WatchRequest *request, int64_t timeout_ms,
                         GError **error);

static inline EtcdPair pair_of(const Etcd__Pair *pair)
{
    return (EtcdPair){
        .key = pair->key, .value = pair->value, .revision = pair->mod_revision, .writes = pair->version
    };
}
