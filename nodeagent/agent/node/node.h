/* What every part of the agent works on. It lives as long as the process. */
#pragma once
#include "common/loop/sync.h"
#include "common/policy/load.h"
#include "common/rpc/rpc.h"
#include "common/store/store.h"
#include "ebpf/loader/writers.h"
#include "nodeagent/disk/spare.h"
#include "nodeagent/host/cache.h"
#include "nodeagent/network/network.h"
#include "torpor/config/v1/config.pb-c.h"

/* In a runner's folder: its Stored__Assignment. */
#define ASSIGNMENT_FILE "assignment"

typedef struct {
    const Config__Node *config;
    Host *host;
    Network *network; /* NULL when the agent only releases what another has left. */
    Writers *writers; /* NULL whenever `network` is. */
    Store *store;
    gboolean store_shares_disk; /* The store is a folder on the state folder's file system. */
    RpcChannel *uplink;
    GHashTable *instances; /* By runner id. */
    unsigned assignments;  /* Rises whenever an instance gets or loses an epoch. */
    gboolean registered;   /* A scheduler has said which of the instances that were found still stand. */
    gboolean fenced;       /* The lease may run out, so every runner is frozen. */
    gboolean disk_full;    /* The host's disk is nearly full, so every runner is frozen. */
    unsigned
        freeze_generation;   /* Rises whenever the node freezes or thaws runners for a shortage of its own. */
    uint64_t reserved_bytes; /* For the disks that are being restored. */
    Load capacity, limit;
    /* On the boot clock: since when heartbeats have been answered, and when that ends without another. */
    int64_t steady_since_ms, steady_until_ms;
    int64_t certificate_expiry_us; /* When the certificate on disk expires. */
    Cache code, images;
    Spare *spare;
    struct Health *health;
    struct Membership *membership;
    GTree *set_aside; /* The names of the disks that are set aside. */
    Cond changed;     /* Broadcast when `registered` or `fenced` changes. */
    Cond disk_failed; /* Broadcast when an instance needs a repair. */
} Node;
