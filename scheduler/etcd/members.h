/* Calls to whichever of etcd's members answers, for this module alone. */
#pragma once
#include "common/rpc/rpc.h"
#include "etcd/v3/etcd.pb-c.h"
#include "scheduler/etcd/etcd.h"

/* What etcd takes in one list of a transaction, and by default. */
#define ETCD_LIMIT_OPERATIONS 128

typedef struct Members Members;

struct Etcd {
    Members *members;
    GQueue reading; /* Reads of single keys that have not been sent. */
    GQueue writing; /* Grouped transactions, likewise. */
    int senders;    /* Of those. */
};

typedef enum {
    METHOD_TXN,
    METHOD_COMPACT,
    METHOD_GRANT,
    METHOD_RENEW,
} Method;

Members *members_new(const Config__Etcd *config);
gboolean members_are_reachable(const Members *members);
uint64_t members_failures(const Members *members);
/* Yields, and cannot be cancelled. *repeated is set if the request may have reached etcd more than once. */
void *members_call(Members *members, Method method, const void *request, gboolean *repeated, Arena *arena,
                   GError **error);
/* It fails once other calls have given up on its member. */
RpcCall *members_watch(Members *members, const Etcd__WatchRequest *request, int64_t timeout_ms,
                       GError **error);

static inline EtcdPair pair_of(const Etcd__Pair *pair)
{
    return (EtcdPair){ pair->key, pair->value, pair->mod_revision };
}
