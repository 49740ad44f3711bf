/* A tenant's objects in another region's store, read through that region's schedulers. */
#pragma once
#include "common/store/backend.h"
#include "scheduler/regions/peers.h"

/* It can only be read, and must stay where it is. */
typedef struct {
    Store store; /* First. */
    Peer *peer;
    Vault vault;
} Remote;

/* Yields. */
gboolean remote_open(Remote *remote, Peer *peer, const char *tenant, GError **error);
void remote_clear(Remote *remote);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Remote, remote_clear)

/* Yields. The other side: the handler of ReadObject. */
gboolean remote_serve(const Region *region, RpcCall *call, GError **error);
