/* An object of a runner's log or inbox is stored before the transaction that names it. If that transaction
 * does not commit, the object is a stray, and this deletes it. */
#pragma once
#include "scheduler/state/context.h"

typedef enum {
    WRITE_NOT_MADE,
    WRITE_MADE,
    WRITE_IN_DOUBT, /* It may have been made, or may yet be. */
} WriteOutcome;

/* From the error of a commit or of runner_change(), which is NULL after a success. */
WriteOutcome write_outcome_of(const GError *error);

/* The objects that depend on one attempt at a write. Set only `context` and `runner` to begin with. */
typedef struct {
    SchedulerContext *context;
    const Stored__Runner *runner;
    WriteOutcome outcome;
    GPtrArray *stored, *spent;
} WriteObjects;

/* The write is to name this object, which nothing else will ever name. */
void write_objects_note_stored(WriteObjects *objects, const char *name);
/* Once the write is made, nothing names this object any more. */
void write_objects_note_spent(WriteObjects *objects, const char *name);
/* Deletes, in the background, the objects that the outcome leaves without a use. */
void write_objects_clear(WriteObjects *objects);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(WriteObjects, write_objects_clear)

/* Yields. Lists the runner's blobs that nothing names or can come to name, as a killed scheduler leaves them.
 * The array is of StoreItem. */
GArray *strays_list_blobs(SchedulerContext *context, const Stored__Runner *runner, GError **error);
