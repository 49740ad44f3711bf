/* A runner's life on one node, as a state table. It decides what starts, is refused, is frozen, hibernates,
 * ends or is repaired, and what becomes of the disk. The node agent and the simulator carry out its actions.
 *
 * Nothing here reads a clock, touches a disk or a socket, or yields. */
#pragma once
#include <stdint.h>

#include "common/base/error.h"

typedef enum {
    LIFE_CACHED,       /* There is no sandbox. The disk, if there is one, is a copy of a snapshot. */
    LIFE_PROVISIONING, /* The code, the image and the disk are being fetched. */
    LIFE_LAUNCHING,    /* The runner has its epoch here, and its sandbox is being started. */
    LIFE_FOUND,        /* An earlier agent started it, and no scheduler has confirmed its epoch yet. */
    LIFE_RUNNING,      /* It takes inputs and calls. It may still be frozen: see FreezeReason. */
    LIFE_REPAIRING,    /* Its sandbox has been ended, so that its file system can be repaired. */
    LIFE_SUSPENDING,   /* A hibernation has begun, and its processes are being stopped in good order. */
    LIFE_UPLOADING,    /* Its processes are frozen, and its last snapshot is being stored. */
    LIFE_HIBERNATED,   /* Its last snapshot is stored. It never runs again under this epoch. */
    LIFE_STALE,        /* Its epoch is over, and its sandbox is about to be ended. */
    LIFE_REMOVED,      /* Its folder is deleted. */
    LIFE_STATE_COUNT,
} LifeState;

typedef enum {
    /* A scheduler's orders. Each has a function below that checks its epoch before it looks at the table. */
    ON_START,
    ON_PREPARE,
    ON_HIBERNATE,
    ON_STOP,
    /* What the answer to a heartbeat says. */
    ON_CONFIRMED,
    ON_STALE,
    /* How an action has ended. */
    ON_PROVISIONED,
    ON_PREPARED,
    ON_LAUNCHED,
    ON_START_FAILED,
    ON_SUSPENDED,
    ON_UPLOADED,
    ON_HIBERNATION_FAILED,
    ON_ENDED,
    ON_REMOVED,
    /* The failure of the disk, and its repair. */
    ON_DISK_FAILED,
    ON_REPAIR,
    ON_REPAIRED,
    ON_REPAIR_GIVEN_UP,
    LIFE_EVENT_COUNT,
} LifeEvent;

/* What the caller must do after an event. */
typedef enum {
    ACT_REFUSE, /* The event does not fit the state, and the life is unchanged. */
    ACT_NOTHING,
    ACT_PROVISION,   /* Fetch what the runner needs. Then ON_PROVISIONED, ON_PREPARED or ON_START_FAILED. */
    ACT_LAUNCH,      /* Start the sandbox. Then ON_LAUNCHED or ON_START_FAILED. */
    ACT_RUN,         /* Start to supervise the runner process, and to watch for idleness. */
    ACT_DECLINE,     /* Refuse this hibernation, and record `failed_hibernation` durably. */
    ACT_SUSPEND,     /* Stop the processes. Then ON_SUSPENDED. */
    ACT_UPLOAD,      /* Store the last snapshot. Then ON_UPLOADED or ON_HIBERNATION_FAILED. */
    ACT_STOP_SOON,   /* Freeze the sandbox now, and call life_stop() when no other action is under way. */
    ACT_END,         /* End the sandbox, and follow life_dispose(). Then ON_ENDED. */
    ACT_TIDY,        /* Delete the folder if the order says so or it has no disk. Then ON_REMOVED. */
    ACT_REPAIR_SOON, /* Freeze the sandbox now, and send ON_REPAIR when the host is healthy. */
    ACT_REPAIR,      /* End the sandbox, repair the disk and launch again. Then ON_REPAIRED. */
} LifeAction;

/* A sandbox is frozen for as long as any of these holds. */
typedef enum {
    /* The agent sets these three with life_set_frozen(). */
    FROZEN_IDLE = 1 << 0,
    FROZEN_SWITCHING_CODE = 1 << 1,
    FROZEN_GROWING = 1 << 2, /* Its disk kept growing while the node was short of space. */
    /* These three follow from the life. */
    FROZEN_HIBERNATING = 1 << 3,
    FROZEN_STALE = 1 << 4,
    FROZEN_DISK_FAILED = 1 << 5,
    /* These two hold for the whole node, and are passed in as `node_freezes`. */
    FROZEN_NO_LEASE = 1 << 6,
    FROZEN_NODE_FULL = 1 << 7,
} FreezeReason;

typedef enum {
    HEALTH_SOUND,
    HEALTH_FAILED, /* A write has failed, and the file system has stopped. */
    HEALTH_BROKEN, /* Its repair has been given up. */
} DiskHealth;

/* What the schedulers have said about the work on the disk. Each value overrules those before it. */
typedef enum {
    WORK_STORED,    /* The store has all that counts. */
    WORK_ABANDONED, /* The runner has gone on from its last snapshot, without this disk. */
    WORK_UNKNOWN,   /* etcd has no record of this epoch. */
} WorkFate;

/* A zeroed InstanceLife is an empty cache. Anyone may read the fields, and only life.c changes them. */
typedef struct {
    LifeState state;
    DiskHealth health;
    WorkFate fate;
    unsigned freezes;     /* The FreezeReasons from life_set_frozen(). */
    uint64_t epoch;       /* Zero while it is cached, provisioning or removed. */
    uint64_t next_epoch;  /* The epoch that it is provisioning for, or zero for a cache. */
    uint64_t ended_epoch; /* The highest epoch that has ended here. */
    /* Schedulers number a runner's hibernations. These are the one under way, the one whose snapshot is
     * stored, and the last that has failed. Each is zero if there is none. */
    uint64_t hibernation, stored_hibernation, failed_hibernation;
} InstanceLife;

#define LIFE_NO_SPACE_MESSAGE "the node is short of disk space; free some, or hibernate or delete a runner"

/* ---- Events */

/* Returns the life of a runner whose record an earlier agent has left. */
InstanceLife life_recover(uint64_t epoch, uint64_t stored_hibernation, uint64_t failed_hibernation);

/* Looks an event up in the table, and moves to the next state. Orders come through the functions below. */
LifeAction life_apply(InstanceLife *life, LifeEvent event);

/* Orders a start. After ACT_END, the caller ends the older epoch and gives the order again. ACT_NOTHING means
 * that this epoch has started already. The error is set with ACT_REFUSE. */
LifeAction life_start(InstanceLife *life, uint64_t epoch, uint64_t abandoned_epoch, GError **error);
/* Orders the cache to be filled ahead of a start. The error is set with ACT_REFUSE. */
LifeAction life_prepare(InstanceLife *life, uint64_t epoch, GError **error);
/* Orders the end of `epoch`, or of an older one. */
LifeAction life_stop(InstanceLife *life, uint64_t epoch);

typedef struct {
    uint64_t epoch, hibernation;
    gboolean only_if_idle, spares_input; /* The conditions that the scheduler has set. */
    gboolean is_idle, has_input;         /* What the agent sees. */
    unsigned node_freezes;
    const GError *obstacle; /* Why the node cannot store a snapshot now, or NULL. */
} HibernationOrder;

/* Orders a hibernation. ACT_NOTHING means that the last snapshot is stored already. The error is set with
 * ACT_REFUSE and ACT_DECLINE. */
LifeAction life_hibernate(InstanceLife *life, const HibernationOrder *order, GError **error);

/* Notes that the runner has gone on without the work of all epochs up to `abandoned_epoch`. */
void life_note_abandoned(InstanceLife *life, uint64_t abandoned_epoch);
/* Notes that etcd has no record of `epoch`. */
void life_note_unknown(InstanceLife *life, uint64_t epoch);
/* Sets or clears one of the agent's own reasons. Returns whether that is a change. */
gboolean life_set_frozen(InstanceLife *life, FreezeReason reason, gboolean is_frozen);

/* ---- Questions */

/* Returns every FreezeReason that holds. */
unsigned life_freeze_reasons(const InstanceLife *life, unsigned node_freezes);
/* Whether `epoch` is here and takes calls. */
gboolean life_is_running(const InstanceLife *life, uint64_t epoch, unsigned node_freezes);
/* Whether a call can thaw the sandbox: it is not frozen for lack of space, or for a failed disk. */
gboolean life_is_usable(const InstanceLife *life, unsigned node_freezes);
/* Fails with ERR_EXHAUSTED and the cause, unless life_is_usable(). */
gboolean life_check_usable(const InstanceLife *life, unsigned node_freezes, GError **error);
/* Fails unless a snapshot of `epoch` may be taken now. */
gboolean life_check_snapshot(const InstanceLife *life, uint64_t epoch, GError **error);
/* Whether the disk of `epoch` has failed, and the runner could run again after a repair. */
gboolean life_needs_repair(const InstanceLife *life, uint64_t epoch);
/* Whether its resources count against the node's limits. They do until a hibernation can no longer fail. */
gboolean life_holds_resources(const InstanceLife *life);
/* Whether its processes run, or are about to. */
gboolean life_is_awake(const InstanceLife *life);

typedef enum {
    DISPOSE_AS_CACHE, /* The disk holds nothing that must be kept, so it may be reused or deleted. */
    DISPOSE_SET_ASIDE,
    DISPOSE_SET_ASIDE_IF_CHANGED, /* It is a cache only if it is known to equal its last snapshot. */
} Disposal;

/* Decides what becomes of the disk when the sandbox has ended. `reason` gets why it is set aside, or NULL. */
Disposal life_dispose(const InstanceLife *life, gboolean is_ephemeral, const char **reason);
