/* The lines of a runner process that go into one request to commit. Pure. */
#pragma once
#include "nodeagent/runner/framing.h"
#include "proto/limits.h"

/* With one more line, a request stays inside gRPC's 4 MiB. */
#define BATCH_BYTES MIB

typedef struct {
    Cluster__CommitRequest request; /* Only its commits are set. */
    size_t bytes, events;
    gboolean ready, held, acknowledged, suspended, sync_disk;
    GError *refusal; /* Why the next line is refused, or NULL. The caller frees it. */
} Batch;

/* Takes whole lines from the front of what a process in that state has written. There may be none. */
Batch batch_gather(const Framing *framing, const Stored__SessionState *state, Binary written, Arena *arena);
