/* One round of an arrival, for arrival.c and luggage.c. */
#pragma once
#include "scheduler/regions/remote.h"
#include "scheduler/state/entry.h"

typedef struct {
    Entry *entry;
    const char *move_id;
    Arena *arena;
    Remote remote;
    /* As the source has it, but for its code, which is this region's. */
    Stored__Runner *original;
    /* The copy. Its epoch counts the rounds, and only the last one to begin can write. */
    View *view;
    GTree *snapshots; /* The copy's manual ones that the source has not named in this round, by id. */
    GPtrArray *held;  /* Every snapshot that the copy has had in this round. */
} Landing;

/* Calls that take an error yield. */

/* In arrival.c. */
gboolean landing_change(Landing *landing, ChangeFunc func, void *arg, GError **error);

/* In luggage.c: the copy's code, images and disks. */
gboolean luggage_begin(Landing *landing, GError **error);
gboolean luggage_take_snapshot(Landing *landing, Stored__Snapshot *snapshot, GError **error);
/* After the last of those. */
gboolean luggage_end(Landing *landing, GError **error);
