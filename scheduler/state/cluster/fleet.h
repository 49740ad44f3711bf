/* This scheduler's cache of the nodes and of the active runners. It lags etcd by the time that a watch
 * takes, and what it returns lasts until the next yield. */
#pragma once
#include "common/loop/sync.h"
#include "common/policy/load.h"
#include "common/rpc/rpc.h"
#include "scheduler/state/context.h"

#define NODE_READY API__NODE_STATE__NODE_STATE_READY
#define NODE_UNREACHABLE API__NODE_STATE__NODE_STATE_UNREACHABLE
#define NODE_LOST API__NODE_STATE__NODE_STATE_LOST

typedef struct Fleet Fleet;

typedef struct {
    const Stored__Node *record;
    int64_t revision;
    Api__NodeState state;
    int64_t silent_since; /* When this scheduler saw its lease end, on the monotonic clock. */
    Load placed;
    uint32_t frozen;
    uint64_t digest; /* A digest of the ids, epochs and egress versions of its runners. Zero for none. */
} NodeInfo;

typedef struct {
    const char *tenant, *name, *id, *node;
    uint64_t epoch;
    Api__RunnerState state;
    int64_t revision;
    const char *owner;
    uint64_t egress_version;
    gboolean is_swapping, is_frozen, is_unplaceable;
    const char *pool;
    Load load;
    gboolean is_ephemeral;
} ActiveRunner;

/* Yields until the cache is complete. */
Fleet *fleet_follow(Etcd *etcd, const RpcTls *tls);

/* For an unknown node the record is NULL, and the state is NODE_UNREACHABLE. */
NodeInfo fleet_node(const Fleet *fleet, const char *name);
/* Returns the NodeInfo of every node, sorted by name. */
GArray *fleet_nodes(const Fleet *fleet);
/* Returns copies of the names of up to `limit` nodes, chosen at random among those that the filter takes. */
typedef gboolean (*NodeFilter)(const NodeInfo *node_info, const void *arg);
GPtrArray *fleet_sample_nodes(const Fleet *fleet, guint limit, NodeFilter filter, const void *arg);
/* Is broadcast when a node's lease ends, and when it is found lost. */
Cond *fleet_alarm(Fleet *fleet);
/* Yields, for a bounded time, until the cache has the write of a node's record at that revision. */
void fleet_catch_up(const Fleet *fleet, int64_t revision);

/* Yields, for a bounded time, until the cache has the write of an active runner at that revision. Returns
 * whether it has. */
gboolean fleet_catch_up_runners(const Fleet *fleet, int64_t revision);
/* Returns NULL if no runner of that name is active. */
const ActiveRunner *fleet_find_active(const Fleet *fleet, const char *tenant, const char *name);
/* The sum of what the tenant's placed runners ask for. */
Load fleet_tenant_load(const Fleet *fleet, const char *tenant);
/* Copies into the arena the active runners on `node`, or all if that is NULL. */
GArray *fleet_list_active(const Fleet *fleet, const char *node, Arena *arena);
/* Copies into the arena the active runners that are not simply running, or whose node is lost. */
GArray *fleet_list_needing_reconcile(const Fleet *fleet, Arena *arena);

/* Yields. Makes a unary call of the Node service, which fails when the node is found lost. */
void *fleet_call(Fleet *fleet, const char *node, const char *method, const void *request, int64_t timeout_ms,
                 Arena *arena, GError **error);
/* Opens a streaming call of the Node service, which fails when the node is found lost. */
RpcCall *fleet_open(Fleet *fleet, const char *node, const char *method, GError **error);
/* After ERR_UNAVAILABLE: the next call connects afresh, and does not wait out gRPC's back-off. */
void fleet_disconnect(Fleet *fleet, const char *node);
