/* A tenant's objects in another region's store, read through that region's schedulers. */
#pragma once
#include "common/store/backend.h"
#include "scheduler/regions/remote_regions.h"

/* The store is read-only. The struct must not be moved once it is open. */
typedef struct {
    Store store; /* First. */
    RemoteRegion *peer;
    Vault vault;
} RemoteStore;

/* Yields. Fetches the tenant's data key from the other region. */
gboolean remote_store_open(RemoteStore *remote, RemoteRegion *peer, const char *tenant, GError **error);
void remote_store_clear(RemoteStore *remote);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(RemoteStore, remote_store_clear)

/* Yields. Serves ReadObject, through which another region reads this region's store. */
gboolean remote_store_serve(const SchedulerContext *context, RpcCall *call, GError **error);
