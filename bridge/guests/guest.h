/* The sandboxes that the bridge serves. A guest is known by the sockets that the agent has made inside it,
 * and never by anything that it says. */
#pragma once
#include "bridge/guests/pace.h"
#include "bridge/wire/channel.h"
#include "common/outbox/outbox.h"
#include "common/policy/reach.h"

/* What all guests share. It lives as long as the process. */
typedef struct {
    Reach reach;
    struct Tls *tls;
    struct AdmissionMap *admissions;
    Outbox *outbox;
    Channel *agent; /* Or NULL. */
    int64_t deadline_ms;
    GHashTable *guests; /* By cgroup. */
    size_t visits, descriptor_limit;
} Bridge;

typedef struct {
    Bridge *bridge;
    Arena *arena;
    const Wire__Guest *about; /* Its grant and its credentials are only the first ones. */
    Descriptors fds;
    struct event *listening[2];

    char *run_token;
    uint64_t egress_version;
    GArray *listed; /* The runner's rules. */
    GArray *rules;  /* Those, and the host of each credential. */
    struct Admissions *admissions;
    GPtrArray *loans; /* One for each credential. A grant replaces the array, and never edits it. */
    struct Journal *journal;
    Pace lookups;
    Api__Usage usage; /* Since the last report. */

    GQueue visits;
    Cond visit_ended;
    int64_t active_at; /* When one last ended, or stopped waiting. */
} Guest;

/* A connection or a DNS query, in a coroutine of its own. It is cancelled when it may not go on. */
typedef struct Visit Visit;
typedef void (*VisitFunc)(Visit *visit, void *arg);

struct Visit {
    Guest *guest;
    Address address;
    uint16_t port;
    HostName name;          /* What the client has asked for, once that is known. */
    gboolean needs_listing; /* Its request goes to a credential's host, and no credential covers it. */
    GPtrArray *loans;       /* Those that its request uses, or NULL. The request's Route owns the array. */
    const char *cut;        /* Why a change of rules has cancelled it. */
    int64_t waits_until;    /* While it may be waiting for a server, its runner is not idle. */
    VisitFunc func;
    void *arg;
    Coro *coro;
    GList link;
};

/* Takes the descriptors. It has no rules or credentials yet. */
Guest *guest_new(Bridge *bridge, const Wire__Guest *about, Descriptors *fds);
/* Cuts the connections that the new rules and credentials do not allow. */
gboolean guest_grant(Guest *guest, const Cluster__Grant *grant, GError **error);
/* Cuts all of them, and drops its secrets. */
void guest_suspend(Guest *guest);
/* Yields until its visits have ended. */
void guest_quiesce(Guest *guest);
/* Yields likewise. Its addresses stay admitted. */
void guest_free(Guest *guest);

/* How long it has had no traffic. Zero while one of its visits waits. */
int64_t guest_quiet_ms(const Guest *guest);

/* FALSE, and counted in the audit, past a limit or the deadline. */
gboolean visit_start(Guest *guest, Address address, uint16_t port, VisitFunc func, void *arg);
/* A visit starts out waiting. This ends that, until `waits_until` is set again. */
void visit_rest(Visit *visit);
/* NULL if the rules and the operator allow it, else why not. */
const char *visit_refusal(const Visit *visit);
/* The best name that is known for the destination, or else its address. */
HostName visit_target(const Visit *visit);
