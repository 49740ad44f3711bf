/* The other regions, as this scheduler reaches them. They live as long as the process. */
#pragma once
#include "common/rpc/rpc.h"
#include "scheduler/state/region.h"
#include "torpor/cluster/v1/peer.pb-c.h"

typedef struct Peer Peer;

/* Checks the config, and sets region->peers. */
gboolean peers_start(Region *region, const RpcTls *tls, GError **error);
/* The authorities of all, in PEM. */
const char *peers_authorities(const Region *region);

size_t peers_count(const Region *region);
Peer *peers_at(const Region *region, size_t index);
/* ERR_NOT_FOUND, with the names that there are. */
Peer *peers_find(const Region *region, const char *name, GError **error);

const char *peer_name(const Peer *peer);
/* Whether the last of the regular probes has failed. */
gboolean peer_is_silent(const Peer *peer);
/* How long to wait for an answer that can be done without. */
int64_t peer_patience_ms(const Peer *peer);
/* Yields. */
gboolean peer_probe(Peer *peer, int64_t timeout_ms, GError **error);

/* Calls of the Peer service. The first yields, and tries each scheduler. */
void *peer_call(Peer *peer, const char *method, const void *request, int64_t timeout_ms, Arena *arena,
                GError **error);
RpcCall *peer_open(Peer *peer, const char *method, const void *request);
/* A call of the public API on a client's behalf, as from rpc_open(). */
RpcCall *peer_forward(Peer *peer, const Cluster__Caller *caller, const char *method, const void *request,
                      int64_t timeout_ms);
/* The other side of these three. */
const Cluster__Caller *peer_read_caller(const Region *region, RpcCall *call, GError **error);
