/* The sandboxes that the bridge serves. The bridge identifies a sandbox by the sockets that the node agent
 * has made inside it, and never by anything that the sandbox sends. */
#pragma once
#include "bridge/guests/pace.h"
#include "bridge/wire/channel.h"
#include "common/outbox/outbox.h"
#include "common/policy/reach.h"

/* The state that all sandboxes share. It lives as long as the process. */
typedef struct {
    Reach reach;
    struct Tls *tls;
    struct AdmissionMap *admissions;
    Outbox *outbox;
    Channel *agent; /* NULL while no node agent is connected. */
    int64_t deadline_ms;
    GHashTable *guests; /* Of BridgeSandbox, by cgroup id. */
    size_t visits, descriptor_limit;
} Bridge;

typedef struct {
    Bridge *bridge;
    Arena *arena;
    const Wire__Guest *about; /* As first received. Later grants do not update it. */
    Descriptors fds;
    struct event *listening[2];

    char *run_token;
    uint64_t egress_version;
    GArray *listed; /* The runner's own egress rules. */
    GArray *rules;  /* The runner's own rules, and a rule for the host of each credential. */
    struct Admissions *admissions;
    /* A SecretLease for each credential. A grant replaces the array and never edits it, because requests
     * in flight hold references to it. */
    GPtrArray *loans;
    struct Journal *journal;
    Pace lookups;
    Api__Usage usage; /* The usage since the last report. */

    GQueue visits;
    Cond visit_ended;
    int64_t active_at; /* When a flow last ended, or stopped waiting for a server. */
} Guest;

/* A flow is one connection or one DNS query of a sandbox. It runs in a coroutine of its own, which is
 * cancelled when the flow is no longer allowed. */
typedef struct Visit Visit;
typedef void (*VisitFunc)(Visit *visit, void *arg);

struct Visit {
    Guest *guest;
    Address address;
    uint16_t port;
    HostName name;          /* The host that the client has named. Empty until that is known. */
    /* Set when a request goes to a credential's host and no credential covers it. Only the runner's own
     * rules can then allow it. */
    gboolean needs_listing;
    /* The leases that the current request uses, or NULL. The request's Route owns the array. */
    GPtrArray *loans;
    const char *cut;        /* Why a change of rules has cancelled the flow, or NULL. */
    /* Until this time the flow may be waiting for a server, so its runner does not count as idle. */
    int64_t waits_until;
    VisitFunc func;
    void *arg;
    Coro *coro;
    GList link;
};

/* Takes ownership of the descriptors. The sandbox has no rules or credentials until it gets a grant. */
Guest *guest_new(Bridge *bridge, const Wire__Guest *about, Descriptors *fds);
/* Replaces the sandbox's rules and credentials, and cuts the connections that the new ones do not allow. */
gboolean guest_grant(Guest *guest, const Cluster__Grant *grant, GError **error);
/* Cancels all of the sandbox's flows, and wipes its secrets. */
void guest_suspend(Guest *guest);
/* Stops listening, suspends the sandbox, and yields until its flows have ended. */
void guest_quiesce(Guest *guest);
/* Yields until the sandbox's flows have ended, and frees it. Its addresses stay in the kernel's map. */
void guest_free(Guest *guest);

/* Returns how long the sandbox has had no traffic. The result is zero while a flow waits for a server. */
int64_t guest_quiet_ms(const Guest *guest);

/* Runs `func` as a new flow. Returns FALSE, and counts a dropped event, if there are too many flows, if
 * the audit backlog is too large, or if the node's lease may have expired. */
gboolean visit_start(Guest *guest, Address address, uint16_t port, VisitFunc func, void *arg);
/* Notes that the flow no longer waits for a server. A new flow counts as waiting until this is called. */
void visit_rest(Visit *visit);
/* Returns why the runner's rules or the operator's policy refuse the flow, or NULL if both allow it. */
const char *visit_refusal(const Visit *visit);
/* Returns the best known name of the destination, or else its address as text. */
HostName visit_target(const Visit *visit);
