/* One round in which the destination of a move brings its copy of a runner up to date. */
#pragma once
#include "scheduler/regions/remote_store.h"
#include "scheduler/state/runners/handle.h"

typedef struct {
    RunnerHandle *handle;
    const char *move_id;
    Arena *arena;
    RemoteStore remote;
    /* The runner as the source has it, except that its code is this region's. */
    Stored__Runner *original;
    /* The copy. Its epoch counts the rounds, and only the last one to begin can write. */
    RunnerView *view;
    GTree *snapshots; /* The copy's manual snapshots that the source has not named in this round, by id. */
    GPtrArray *held;  /* Every snapshot that the copy has had in this round. */
} MoveRound;

/* Yields. Changes the copy and replaces the round's view. ERR_ABORTED if a later round has begun, or the move
 * has ended. */
gboolean move_round_change(MoveRound *move_round, RunnerChangeFunc func, void *arg, GError **error);
