/* A model of a host and its agent. It speaks the Node and Uplink services as the real one does. A runner's
 * disk is one number: the last input whose work is on it. */
#pragma once
#include "common/policy/load.h"
#include "scheduler/simulator/wire.h"
#include "torpor/cluster/v1/cluster.pb-c.h"

#define SCHEDULERS 3
#define LEASE_MS 10000

typedef struct {
    char *name;
    Load limit;
    GHashTable *disks; /* Of Disk, by runner id. */
    Process *agent;
    /* Until when a fault of its own may have kept it from its lease. */
    int64_t harmed_until;
    gboolean is_in_service; /* An operator has it. */
    enum {
        DISK_FULL,
        DISK_READ_ONLY
    } disk_fault;
    int64_t disk_heals_at;
    Stored__Identity identity; /* As its agents have last been told. */
} Machine;

/* What outlasts an agent. */
typedef struct {
    Cluster__Instance instance; /* Its epoch is zero for a cache. */
    Load load;
    uint64_t written, stored;
    uint64_t paused_hibernation, failed_hibernation;
    GBytes *snapshot; /* Of that paused hibernation. */
} Disk;

Machine *machine_new(char *name, Load limit);
/* Starts an agent, if none runs. */
void machine_boot(Machine *machine);
/* Kills the agent. The disks go too if the machine is destroyed. */
void machine_halt(Machine *machine, gboolean silently, gboolean is_destroyed);

/* ---- Between agent.c and guest.c */

typedef struct {
    Machine *machine;
    RpcChannel *uplink;
    GHashTable *guests; /* By runner id. They are never freed. */
    gboolean is_registered;
    int64_t fence_at, steady_since, steady_until;
    GBytes *last_beat; /* With its instances, even if the digest stood for them. */
    uint64_t digest;
} Agent;

typedef struct {
    Agent *agent;
    Disk *disk;
    Lock turn, uploading;
    Coro *keeper, *watcher;
    uint64_t last_upload, ended_epoch;
    unsigned claims;
    int64_t active_at, closed_until, settled_until;
    gboolean is_stale, is_crowded_out, is_leaving, has_input;
} Guest;

void guest_start(Guest *guest);
/* These yield. */
void guest_stop(Guest *guest);
gboolean guest_store_changes(Guest *guest, GError **error);
/* Stores the disk, and returns the snapshot for a commit. The caller holds `uploading`. */
Stored__Snapshot *guest_upload(Guest *guest, Arena *arena, GError **error);
