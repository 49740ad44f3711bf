/* A tenant's objects in another region's store, read through that region's schedulers. */
#pragma once
#include "common/store/backend.h"
#include "scheduler/regions/remote_regions.h"

/* It can only be read, and must stay where it is. */
typedef struct {
    Store store; /* First. */
    RemoteRegion *peer;
    Vault vault;
} RemoteStore;

/* Yields. */
gboolean remote_store_open(RemoteStore *remote, RemoteRegion *peer, const char *tenant, GError **error);
void remote_store_clear(RemoteStore *remote);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(RemoteStore, remote_store_clear)

/* Yields. The other side: the handler of ReadObject. */
gboolean remote_store_serve(const SchedulerContext *context, RpcCall *call, GError **error);
