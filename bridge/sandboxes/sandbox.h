/* The sandboxes that the bridge serves. The bridge identifies a sandbox by the sockets that the node agent
 * has made inside it, and never by anything that the sandbox sends. */
#pragma once
#include "bridge/wire/channel.h"
#include "common/outbox/outbox.h"
#include "common/policy/egress_policy.h"
#include "common/policy/rate_limiter.h"

/* The state that all sandboxes share. It lives as long as the process. */
typedef struct {
    EgressPolicy reach;
    struct Tls *tls;
    struct AllowedMap *allowed;
    Outbox *outbox;
    Channel *agent;        /* NULL while no node agent is connected. */
    int64_t deadline_ms;   /* On the boot clock: when the node's lease may expire. */
    GHashTable *sandboxes; /* Of BridgeSandbox, by cgroup id. */
    size_t flows, descriptor_limit;
} Bridge;

typedef struct {
    Bridge *bridge;
    Arena *arena;
    const Wire__Guest *description; /* As first received. Later grants do not update it. */
    Descriptors fds;
    struct event *listening[2];

    char *run_token;
    uint64_t egress_version;
    GArray *own_rules; /* The runner's own egress rules. */
    GArray *rules;     /* The runner's own rules, and a rule for the host of each credential. */
    struct AllowedAddresses *allowed;
    /* A SecretLease for each credential. A grant replaces the array and never edits it, because requests
     * in flight hold references to it. */
    GPtrArray *leases;
    struct AuditRecorder *recorder;
    RateLimiter lookups;
    Api__Usage usage; /* The usage since the last report. */

    GQueue flows;
    Cond flow_ended;
    int64_t active_at; /* When a flow last ended, or stopped waiting for a server. */
} BridgeSandbox;

/* Takes ownership of the descriptors. The sandbox has no rules or credentials until it gets a grant. */
BridgeSandbox *bridge_sandbox_new(Bridge *bridge, const Wire__Guest *description, Descriptors *fds);
/* Replaces the sandbox's rules and credentials, and cuts the connections that the new ones do not allow. */
gboolean bridge_sandbox_apply_grant(BridgeSandbox *sandbox, const Cluster__Grant *grant, GError **error);
/* Cancels all of the sandbox's flows, and wipes its secrets. */
void bridge_sandbox_suspend(BridgeSandbox *sandbox);
/* Stops listening, suspends the sandbox, and yields until its flows have ended. */
void bridge_sandbox_quiesce(BridgeSandbox *sandbox);
/* Yields until the sandbox's flows have ended, and frees it. Its addresses stay in the kernel's map. */
void bridge_sandbox_free(BridgeSandbox *sandbox);

/* Returns how long the sandbox has had no traffic. The result is zero while a flow waits for a server. */
int64_t bridge_sandbox_quiet_ms(const BridgeSandbox *sandbox);
