/* The fields of an Instance, for the files in instance/, running/ and actions/. Each part that has a header
 * of its own is described there. */
#pragma once
#include "nodeagent/agent/instance/activity.h"
#include "nodeagent/agent/instance/footprint.h"
#include "nodeagent/agent/instance/report.h"
#include "nodeagent/agent/running/services.h"
#include "nodeagent/agent/running/swap_attempt.h"
#include "nodeagent/agent/running/upload.h"
#include "nodeagent/runner/context.h"

struct Instance {
    Node *node;
    char *id, *folder;
    InstanceLife life;
    Lock action; /* Held from an order until its actions are over, so that orders run one at a time. */
    unsigned pending_starts;
    Load pending_load;

    Stored__Assignment *assignment; /* The record in its folder. The epoch there is always the life's. */
    Arena *arena;                   /* It holds the assignment. */
    Lock saving;                    /* Held while that record is written. */

    Sandbox *sandbox;
    Disk *disk;          /* NULL while it is not attached. */
    uint64_t kernel_id;  /* The sandbox's, as of its last launch. */
    int64_t launched_at; /* Zero if an earlier agent launched the sandbox. */
    char *disk_failure;  /* Why the disk has failed, until a repair takes that over. */

    Coro *supervisor, *idle_watcher;
    SessionContext session;
    Activity activity;
    Report report;
    Services services;
    Swapping swap;
    Uploads uploads;
    Footprint footprint;
};

/* ---- instance.c. None yields unless it says so. */

/* Takes over a copy of the assignment, with the life's epoch, and forgets what belonged to the epoch before.
 */
void instance_assign(Instance *instance, const Stored__Assignment *assignment);
/* Yields. Makes the assignment durable. */
gboolean instance_save(Instance *instance, GError **error);
/* Yields. Writes the assignment without a sync, for a disk that holds nothing which the store lacks. */
gboolean instance_save_quickly(Instance *instance, GError **error);

/* Yields. Deletes the folder of a cache, and takes it out of the node's table. The caller holds the lock. */
gboolean instance_remove(Instance *instance, GError **error);

/* The FreezeReasons that hold for every instance of the node. */
unsigned node_freezes(const Node *node);
/* Freezes or thaws the sandbox, as the life has it. */
void instance_apply_freeze(const Instance *instance);
/* Whether it is frozen for being idle. */
gboolean instance_is_idle_frozen(const Instance *instance);
/* A number that rises whenever a process changes the disk, unless that process is a service. */
uint64_t instance_count_writes(const Instance *instance);
/* The caller clears the vault. */
gboolean instance_open_vault(const Instance *instance, const Cluster__DataKey *key, Vault *vault,
                             GError **error);
