/* What every part of a scheduler works on. It lives as long as the process. */
#pragma once
#include "common/http/http.h"
#include "common/policy/egress_policy.h"
#include "common/store/object.h"
#include "scheduler/etcd/txn.h"
#include "scheduler/state/keys.h"

/* See receipts.h. */
typedef struct {
    int64_t id, used_until;
    uint64_t failures_before;
} ReceiptLease;

typedef struct {
    const Config__Scheduler *config;
    Etcd *etcd;
    Store *store;
    struct Continuity *continuity;
    struct Vaults *vaults;
    struct Fleet *fleet;
    struct LifecycleLog *lifecycle_log;
    struct Access *access;
    struct TenantCounterTable *tenant_counters;
    struct Upkeep *upkeep;
    struct Space *space;
    struct RemoteRegions *remote_regions;
    const struct JwtKey *signing_key;
    struct Outbox *outbox;     /* For the audit events of the API. */
    HttpClient *outward;       /* The client for calls to tenants' servers. */
    EgressPolicy reach;        /* The addresses that those calls may reach. */
    GHashTable *runner_caches; /* What the open handles of each runner share, by TENANT/NAME. */
    gboolean is_sweeper;       /* See sweeper.h. */
    int64_t sweeper_since;     /* On the monotonic clock. */
    ReceiptLease receipt_leases[2];
} SchedulerContext;
