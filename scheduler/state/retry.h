/* The read-modify-write loop on etcd. A writer reads records, changes them, and commits on condition that
 * they are still as it read them. If another write came first, the loop runs the writer again. */
#pragma once
#include "scheduler/etcd/txn.h"

typedef enum {
    ATTEMPT_DONE,
    ATTEMPT_FAILED,   /* The attempt has set its error. No other result does. */
    ATTEMPT_CONFLICT, /* Another write came first, and nothing was written. */
    ATTEMPT_STALE,    /* The attempt began from an outdated cache, and did not try to commit. */
} AttemptResult;

/* Reads, modifies and commits once. `after_conflict` says that an earlier attempt lost to another write. */
typedef AttemptResult (*AttemptFunc)(void *arg, gboolean after_conflict, GError **error);

typedef struct {
    const char *kind, *name; /* What is written, for the error message: "runner" and its name. */
    int max_attempts;
    gboolean backs_off; /* Pauses briefly after each conflict, for records that many write at once. */
} RetryPolicy;

/* Yields. Runs `attempt` until it is done or fails. ERR_UNAVAILABLE if the attempts run out. */
gboolean read_modify_write(RetryPolicy policy, AttemptFunc attempt, void *arg, GError **error);

/* Gives the result of an attempt whose commit ended with `commit_error`, which is NULL after a success. */
AttemptResult attempt_result_of_commit(const GError *commit_error, GError **error);
