/* What this node has of one runner: a folder with its disk and, unless that is only a cache, a sandbox. The
 * calls that change an instance yield, and take turns. */
#pragma once
#include "common/policy/load.h"
#include "common/store/object.h"
#include "nodeagent/agent/node.h"
#include "nodeagent/agent/services.h"
#include "nodeagent/runner/seat.h"

#define ASSIGNMENT_FILE "assignment"

/* See idle.h. */
typedef struct {
    Coro *watcher;
    int64_t active_at;
    unsigned visits;
    unsigned detachments;    /* Of commands, since init last said that none runs. */
    double cpu;              /* Cores, lately. */
    gboolean dozing;         /* It is frozen for being idle. */
    gboolean crowded_out;    /* The node needs its room. */
    gboolean is_leaving;     /* It has asked to hibernate, and nothing has happened since. */
    char *problem;           /* Why its last snapshot has failed, or NULL. */
    gboolean save_is_due;    /* Even if the disk has not changed. */
    int64_t save_changes_at; /* If not zero: when to take a snapshot, ahead of `snapshot_every`. */
    gboolean report_is_due, is_reporting;
    /* When it last had work that Torpor knows of, and when it last computed or wrote its disk with none. */
    int64_t worked_at, computed_alone_at, wrote_alone_at;
    int64_t settled_until, sampled_until; /* See settle.h. */
    Cond changed, reported, stirred;
} Idle;

/* See swap.h. */
typedef struct {
    Lock ordering;
    char *mounted;           /* The bundle at /opt/runner, or NULL if that is not known. */
    char *staged;            /* One that is about to be needed, or NULL. */
    uint64_t checked, ended; /* The last swap whose check has passed, and the last that is over. */
    uint64_t in_hand;        /* The one that the keeper is at, or zero. */
    unsigned setbacks;       /* Of the one under way. */
    gboolean is_switching;   /* The sandbox is frozen for that. */
    Cond settled;
} Swapping;

/* See floor.h. */
typedef struct {
    uint64_t least_bytes; /* Of its disk, since space has become tight. Zero if that is not known. */
    gboolean is_stopped;
} Growth;

/* What the schedulers have said about the work on an instance's disk. It decides what becomes of the disk
 * when the instance ends. Each value overrules those before it. */
typedef enum {
    WORK_STORED,    /* The store has all that counts, so the disk is a cache. */
    WORK_ABANDONED, /* The runner has gone on from its last snapshot. A disk that differs from that is set
                       aside. */
    WORK_UNKNOWN,   /* etcd cannot account for the instance, so its disk is set aside. */
} WorkFate;

/* Counted. */
typedef struct Instance {
    Node *node;
    char *id, *folder;
    Stored__Assignment *assignment;
    Arena *arena;                              /* Of the assignment. */
    const Stored__Assignment *next_assignment; /* While a start prepares for it. */
    Lock turn;
    Volume *volume;
    int64_t launched_at;
    Coro *keeper;
    Seat seat;
    Idle idle;
    Swapping swap;
    Growth growth;
    WorkFate fate;
    /* The sandbox's cgroup, and its count of writes when the disk was last stored, or UINT64_MAX if unknown.
     */
    uint64_t cgroup, stored_writes;
    Services services;
    Lock saving;
    Lock uploading;
    Coro *uploader;       /* Who holds that. */
    uint64_t last_upload; /* Zero until a scheduler has told. */
    uint64_t ended_epoch;
    Load claim; /* While it is being started. */
    unsigned claims;
    /* Of a cache: its size, and when it was last written. Both are zero until they have been looked up. */
    uint64_t cached_bytes;
    int64_t cached_time_us;
    gboolean is_open;         /* To calls. It stays so while a swap replaces the keeper. */
    gboolean paused;          /* For its hibernation. */
    gboolean stale;           /* Its epoch no longer stands, and it is about to be stopped. */
    gboolean disk_has_failed; /* See repair.h. */
    gboolean broken;          /* Its disk is beyond repair. */
    gboolean removed;         /* From the node's table. */
} Instance;

/* A reference, or NULL. */
Instance *instance_find(const Node *node, const char *id);
/* A reference to it, which is added to the node's table if need be. */
Instance *instance_obtain(Node *node, const Stored__Assignment *assignment);
void instance_release(Instance *instance);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Instance, instance_release)

gboolean instance_start(Instance *instance, const Cluster__StartRunnerRequest *request, GError **error);
/* Brings a cache up to the request, whose epoch is zero. */
gboolean instance_prepare(Instance *instance, const Cluster__StartRunnerRequest *request, GError **error);
/* Ends an instance of that epoch or an older one. Without `remove_disk`, its fate decides about its disk. */
gboolean instance_stop(Instance *instance, uint64_t epoch, gboolean remove_disk, GError **error);

/* Fills the table from the state folder, and clears away what has no instance. Sandboxes are left running. */
gboolean instances_load(Node *node, GError **error);
/* Ends the sandbox and detaches the disk, but keeps the instance, as a reboot would. The caller has its turn.
 */
gboolean instance_shut_down(Instance *instance, GError **error);

/* Yields. Makes the assignment durable. */
gboolean instance_save(Instance *instance, GError **error);
/* Yields. Writes the assignment without a sync, for a disk that holds nothing which the store lacks. */
gboolean instance_save_quickly(Instance *instance, GError **error);

/* These never yield. */
/* Before an order ends it: takes over what a scheduler has said in `abandoned_epoch`. */
void instance_note_abandoned(Instance *instance, uint64_t abandoned_epoch);
/* Fails, with the cause, while the node has frozen it for want of space or for a failure of its disk. */
gboolean instance_check_usable(const Instance *instance, GError **error);
/* A number that rises whenever a process changes the disk, unless that is a service. */
uint64_t instance_count_writes(const Instance *instance);
/* Whether the instance of that epoch is here and may run. */
gboolean instance_is_running(const Instance *instance, uint64_t epoch);
/* Freezes or thaws the processes, as the node's and the instance's flags have it. */
void instance_apply_freeze(const Instance *instance);
void instances_apply_freeze(Node *node);
Cluster__Instance *instance_describe(const Instance *instance, Arena *arena);
