/* A flow is one connection or one DNS query of a sandbox. It runs in a coroutine of its own, which is
 * cancelled when the flow is no longer allowed. */
#pragma once
#include "bridge/sandboxes/sandbox.h"

typedef struct Flow Flow;
typedef void (*FlowFunc)(Flow *flow, void *arg);

struct Flow {
    BridgeSandbox *sandbox;
    Address address;
    uint16_t port;
    HostName name; /* The host that the client has named. Empty until that is known. */
    /* Set when a request goes to a credential's host and no credential covers it. Only the runner's own
     * rules can then allow it. */
    gboolean needs_own_rule;
    /* The leases that the current request uses, or NULL. The request's Route owns the array. */
    GPtrArray *leases;
    const char *cut_reason; /* Why a change of rules has cancelled the flow, or NULL. */
    /* Until this time the flow may be waiting for a server, so its runner does not count as idle. */
    int64_t waits_until;
    FlowFunc func;
    void *arg;
    Coro *coro;
    GList link;
};

/* Runs `func` as a new flow. Returns FALSE, and counts a dropped event, if there are too many flows, if
 * the audit backlog is too large, or if the node's lease may have expired. */
gboolean flow_start(BridgeSandbox *sandbox, Address address, uint16_t port, FlowFunc func, void *arg);
/* Notes that the flow no longer waits for a server. A new flow counts as waiting until this is called. */
void flow_end_wait(Flow *flow);
/* Returns why the runner's rules or the operator's policy refuse the flow, or NULL if both allow it. */
const char *flow_refusal(const Flow *flow);
/* Returns the best known name of the destination, or else its address as text. */
HostName flow_target(const Flow *flow);
/* Like flow_refusal(), but it checks only the runner's rules. */
const char *flow_rule_refusal(const Flow *flow);
