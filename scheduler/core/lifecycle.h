/* A runner's states, as pure functions of its record. */
#pragma once
#include "common/base/error.h"
#include "torpor/stored/v1/records.pb-c.h"

#define STATE_STARTING API__RUNNER_STATE__RUNNER_STATE_STARTING
#define STATE_RUNNING API__RUNNER_STATE__RUNNER_STATE_RUNNING
#define STATE_HIBERNATING API__RUNNER_STATE__RUNNER_STATE_HIBERNATING
#define STATE_HIBERNATED API__RUNNER_STATE__RUNNER_STATE_HIBERNATED
#define STATE_MOVING API__RUNNER_STATE__RUNNER_STATE_MOVING
#define STATE_FAILED API__RUNNER_STATE__RUNNER_STATE_FAILED
#define STATE_DELETING API__RUNNER_STATE__RUNNER_STATE_DELETING

typedef enum {
    /* What callers ask for. */
    TRIGGER_WAKE, /* Wakes it on `node`, if that is set. */
    TRIGGER_HIBERNATE,
    TRIGGER_REWIND,
    TRIGGER_DELETE,
    TRIGGER_LOCK_FOR_MOVE,     /* Locks it for the handover to another region. It must be on no node. */
    TRIGGER_UNLOCK_AFTER_MOVE, /* This region owns it, again or from now on. */
    /* What the reconciler or a node has found. Each holds for one epoch and one hibernation. */
    TRIGGER_PLACED,   /* It has been placed on `node`. */
    TRIGGER_UNPLACED, /* No node has taken it, because of `problem`. */
    TRIGGER_STARTED,
    TRIGGER_START_FAILED,
    TRIGGER_IDLE,
    TRIGGER_UPLOADED, /* Its disk has been stored as `snapshot`. */
    TRIGGER_UPLOAD_FAILED,
    TRIGGER_LOST, /* The instance is gone, with its disk. */
    TRIGGER_COUNT,
} TriggerKind;

typedef struct {
    TriggerKind kind;
    uint64_t epoch, hibernation;
    const char *node, *problem, *problem_reason;
    const Stored__Snapshot *snapshot;
    /* For TRIGGER_HIBERNATE: the node calls the hibernation off if the runner is handling an input. */
    gboolean spares_input;
} Trigger;

typedef enum {
    STEP_NONE,
    STEP_WAKE,
    STEP_PLACE,
    STEP_START,
    STEP_SWAP,
    STEP_SNAPSHOT,
    STEP_RECOVER,
    STEP_DESTROY,
} Step;

/* Moves the record to its next state. The record borrows from the trigger. A trigger for an earlier epoch or
 * hibernation is ERR_ABORTED. */
gboolean lifecycle_apply(Stored__Runner *runner, const Trigger *trigger, GError **error);
/* What the reconciler has to do next. */
Step lifecycle_next(const Stored__Runner *runner, gboolean has_inputs, gboolean node_is_lost);

/* Fails for an ephemeral runner. `what` is what cannot be done to it: "hibernate". */
gboolean lifecycle_check_not_ephemeral(const Stored__Runner *runner, const char *what, GError **error);
/* ERR_ELSEWHERE if the runner is locked for a move. */
gboolean lifecycle_check_here(const Stored__Runner *runner, GError **error);
/* Whether it is a copy that a move is filling, of a runner that another region owns. */
gboolean lifecycle_is_incoming(const Stored__Runner *runner);
/* Whether the next process has to be told that the disk has gone back. */
gboolean lifecycle_has_gone_back(const Stored__Runner *runner);
/* Whether the instance of its epoch may write. */
gboolean lifecycle_is_live(const Stored__Runner *runner);
/* Whether it waits for a node, and none has taken it. */
gboolean lifecycle_is_unplaceable(const Stored__Runner *runner);
/* Whether the runner is on a node or waits for the reconciler. All other runners cost a scheduler nothing. */
gboolean lifecycle_is_active(const Stored__Runner *runner, gboolean has_inputs);
