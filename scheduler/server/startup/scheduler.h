/* A scheduler, but for where its settings come from. It lives as long as the process. */
#pragma once
#include "common/crypto/keyring.h"
#include "common/crypto/pki.h"
#include "common/rpc/rpc.h"
#include "scheduler/state/context.h"

typedef struct {
    /* This comes first, since handlers are given the Scheduler as a SchedulerContext. */
    SchedulerContext context;
    RpcTls tls;
    char *admin_token;
    RpcServer *api, *uplink;
    Identity authority; /* Empty if the config has none. */
    /* rpc_peer_certificate(), or NULL where calls have no TLS. */
    const char *(*peer_certificate)(RpcCall *call);
    const Keyring *keyring; /* What `master_key_file` has, for the start; NULL if there is no file. */
    struct Enrolments *enrolments;
} Scheduler;

/* Checks the settings, and fills in every default. */
gboolean scheduler_complete_config(Config__Scheduler *config, GError **error);
/* Yields until the scheduler serves, however long etcd is unreachable. The context's `config`, `store`,
 * `outward` and `reach` must be set. */
gboolean scheduler_start(Scheduler *scheduler, const Key *master, GError **error);

/* The health check of both servers: whether etcd has answered the last request. */
static inline gboolean scheduler_is_healthy(void *scheduler)
{
    return etcd_is_reachable(((Scheduler *)scheduler)->context.etcd);
}
