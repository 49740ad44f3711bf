/* What this node has of one runner: a folder with its disk and, unless that is only a cache, a sandbox. The
 * calls that change an instance yield, and take turns. */
#pragma once
#include "common/policy/load.h"
#include "common/store/object.h"
#include "nodeagent/agent/node.h"
#include "nodeagent/agent/services.h"
#include "nodeagent/runner/seat.h"

/* See idle.h. */
typedef struct {
    Coro *watcher;
    int64_t active_at;
    unsigned visits;
    unsigned detachments; /* Of commands, since init last said that none runs. */
    double cpu;           /* Cores, lately. */
    gboolean dozing;      /* It is frozen for being idle. */
    gboolean crowded_out; /* The node needs its room. */
    gboolean is_leaving;  /* It has asked to hibernate, and nothing has happened since. */
    char *problem;        /* Why its last snapshot has failed, or NULL. */
    gboolean save_is_due; /* Even if the disk has not changed. */
    gboolean report_is_due, is_reporting;
    /* When it last had work that Torpor knows of, and when it last computed with none. */
    int64_t worked_at, computed_alone_at;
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
    gboolean is_open; /* To calls. It stays so while a swap replaces the keeper. */
    gboolean paused;  /* For its hibernation. */
    gboolean stale;   /* Its epoch no longer stands, and it is about to be stopped. */
    gboolean broken;  /* Its disk is beyond use. */
    gboolean removed; /* From the node's table. */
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
gboolean instance_stop(Instance *instance, uint64_t epoch, gboolean remove_disk, GError **error);

/* Fills the table from the state folder, and clears away what has no instance. Sandboxes are left running. */
gboolean instances_load(Node *node, GError **error);
/* Ends the sandbox and detaches the disk, but keeps the instance, as a reboot would. */
gboolean instance_shut_down(Instance *instance, GError **error);

/* Yields. Makes the assignment durable. */
gboolean instance_save(Instance *instance, GError **error);

/* These never yield. */
/* Whether the instance of that epoch is here and may run. */
gboolean instance_is_running(const Instance *instance, uint64_t epoch);
/* Freezes or thaws the processes, as the node's and the instance's flags have it. */
void instance_apply_freeze(const Instance *instance);
void instances_apply_freeze(Node *node);
Cluster__Instance *instance_describe(const Instance *instance, Arena *arena);
