/* A simulated host and its agent. The agent speaks the real Node and Uplink services, and takes its decisions
 * from the real state table in life.h. Only the actions are simulated: a runner's disk is one number, the
 * last input whose work is on it. */
#pragma once
#include "common/policy/load.h"
#include "nodeagent/life/life.h"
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

/* ---- Between agent.c and simulated_runner.c */

typedef struct {
    Machine *machine;
    RpcChannel *uplink;
    GHashTable *runners; /* By runner id. They are never freed. */
    gboolean is_registered;
    int64_t fence_at, steady_since, steady_until;
    GBytes *last_beat; /* With its instances, even if the digest stood for them. */
    uint64_t digest;
} Agent;

typedef struct {
    Agent *agent;
    Disk *disk;
    InstanceLife life;
    Lock action, uploading;
    Coro *supervisor, *watcher;
    uint64_t last_upload;
    unsigned pending_starts;
    int64_t active_at, closed_until, quiesced_until;
    gboolean is_evicted, wants_hibernation, has_input;
} SimulatedRunner;

/* The FreezeReasons that hold for every instance of the agent. */
unsigned agent_freezes(const Agent *agent);

/* Carries out ACT_RUN. */
void simulated_runner_start(SimulatedRunner *runner);
/* These yield. */
void simulated_runner_stop(SimulatedRunner *runner);
gboolean simulated_runner_store_changes(SimulatedRunner *runner, GError **error);
/* Stores the disk, and returns the snapshot for a commit. The caller holds `uploading`. */
Stored__Snapshot *simulated_runner_upload(SimulatedRunner *runner, Arena *arena, GError **error);
