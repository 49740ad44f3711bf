/* Calls to whichever of etcd's members answers, for this module alone. */
#pragma once
#include "common/loop/sync.h"
#include "common/rpc/rpc.h"
#include "etcd/v3/etcd.pb-c.h"
#include "scheduler/etcd/etcd.h"

/* What etcd takes in one list of a transaction, and by default. */
#define ETCD_LIMIT_OPERATIONS 128

typedef struct Members Members;

struct Etcd {
    Members *members;
    const Config__Etcd *config;
    GQueue reading; /* Reads of single keys that have not been sent. */
    GQueue writing; /* Grouped transactions, likewise. */
    int senders;    /* Of those. */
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

/* What this process's own calls tell of the room in etcd. */
typedef struct {
    size_t written_bytes, noticed_bytes; /* Once the first passes the second, `changed` is broadcast. */
    gboolean is_refusing;                /* A call has met the NOSPACE alarm. That is broadcast too. */
    Cond changed;
} Pressure;

Members *members_new(const Config__Etcd *config);
gboolean members_are_reachable(const Members *members);
uint64_t members_failures(const Members *members);
/* Yields, and cannot be cancelled. *repeated is set if the request may have reached etcd more than once. */
void *members_call(Members *members, Method method, const void *request, gboolean *repeated, Arena *arena,
                   GError **error);
/* The same, but the answer is not held against the watermark. */
void *members_send(Members *members, Method method, const void *request, gboolean *repeated, Arena *arena,
                   GError **error);
/* Yields. Calls one member, by its place in the config, and concludes nothing from a failure. */
void *members_call_one(Members *members, size_t index, Method method, const void *request, int64_t timeout_ms,
                       Arena *arena, GError **error);
/* The place of the member that calls go to. */
size_t members_current(const Members *members);
/* Has calls go to the next member, if they go to this one. */
void members_avoid(Members *members, size_t index);
Pressure *members_pressure(Members *members);
/* Whether an error of members_call() is due to the NOSPACE alarm. Its code is ERR_UNAVAILABLE, since etcd may
 * have made the write all the same. */
gboolean members_lack_space(const GError *error);
/* It fails once other calls have given up on its member. */
RpcCall *members_watch(Members *members, const Etcd__WatchRequest *request, int64_t timeout_ms,
                       GError **error);

static inline EtcdPair pair_of(const Etcd__Pair *pair)
{
    return (EtcdPair){ pair->key, pair->value, pair->mod_revision, pair->version };
}
