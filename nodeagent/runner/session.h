/* One run of a runner process: its replay, its commits, and its end. */
#pragma once
#include "nodeagent/runner/seat.h"

typedef struct {
    gboolean acknowledged; /* It finished an input. */
    uint64_t input_in_hand;
} SessionEnd;

/* Starts the process; with `resume`, it goes on with one that an earlier agent started, if it can. Yields
 * until the process has ended and that is recorded, or it has suspended. Cancelling leaves the process as it
 * is. */
SessionEnd session_run(Seat *seat, gboolean resume);
/* Yields between two sessions. */
void session_pause(Seat *seat, int64_t ms);
