/* The other regions, as this scheduler reaches them. They live as long as the process. */
#pragma once
#include "common/rpc/rpc.h"
#include "scheduler/state/context.h"
#include "torpor/cluster/v1/peer.pb-c.h"

typedef struct RemoteRegion RemoteRegion;

/* Checks the config, and sets context->remote_regions. */
gboolean remote_regions_start(SchedulerContext *context, const RpcTls *tls, GError **error);
/* The certificate authorities of all regions, in PEM. */
const char *remote_regions_authorities(const SchedulerContext *context);

size_t remote_regions_count(const SchedulerContext *context);
RemoteRegion *remote_regions_at(const SchedulerContext *context, size_t index);
/* Returns NULL if no other region has this name. */
RemoteRegion *remote_regions_lookup(const SchedulerContext *context, const char *name);
/* Finds another region by name. ERR_NOT_FOUND lists the names that there are. */
RemoteRegion *remote_regions_find(const SchedulerContext *context, const char *name, GError **error);

const char *remote_region_name(const RemoteRegion *peer);
/* Whether the last of the regular probes has failed. */
gboolean remote_region_is_silent(const RemoteRegion *peer);
/* How long to wait for an answer that the caller can do without. */
int64_t remote_region_timeout_ms(const RemoteRegion *peer);
/* Yields. Checks that one of the region's schedulers answers. */
gboolean remote_region_probe(RemoteRegion *peer, int64_t timeout_ms, GError **error);

/* Yields. Makes a unary call of the Peer service, trying each of the region's schedulers. */
void *remote_region_call(RemoteRegion *peer, const char *method, const void *request, int64_t timeout_ms,
                         Arena *arena, GError **error);
/* Opens a streaming call of the Peer service. */
RpcCall *remote_region_open(RemoteRegion *peer, const char *method, const void *request);
/* Opens a call of the public API on a client's behalf, as rpc_open() does. */
RpcCall *remote_region_forward(RemoteRegion *peer, const Cluster__Caller *caller, const char *method,
                               const void *request, int64_t timeout_ms);
/* For a call that has come from another region: checks it, and returns who makes it. */
const Cluster__Caller *remote_region_read_caller(const SchedulerContext *context, RpcCall *call,
                                                 GError **error);
