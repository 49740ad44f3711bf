/* One run of a runner process: its replay, its commits, and its end. */
#pragma once
#include "nodeagent/runner/context.h"

typedef struct {
    gboolean acknowledged; /* It finished an input. */
    uint64_t input_in_hand;
} SessionEnd;

/* Starts the process; with `resume`, it goes on with one that an earlier agent started, if it can. Yields
 * until the process has ended and that is recorded, or it has suspended. Cancelling leaves the process as it
 * is. */
SessionEnd session_run(SessionContext *context, gboolean resume);
/* Yields between two sessions. */
void session_pause(SessionContext *context, int64_t ms);

/* The first run of new code. Nothing that it writes has any effect until it is accepted. */
typedef struct {
    const Stored__Assignment *assignment;
    /* Called when the process is ready. May yield. */
    gboolean (*accept)(void *arg, uint64_t session, GError **error);
    void *arg;
} Canary;

/* Like session_run() once the process is accepted. Otherwise it fails, and leaves the process as it is: with
 * ERR_PRECONDITION if that is to blame. */
gboolean session_try(SessionContext *context, const Canary *canary, SessionEnd *end, GError **error);
/* Yields until no runner process is left. `output` gets the end of what the last one has printed. */
gboolean session_kill(const SessionContext *context, GByteArray *output, GError **error);
