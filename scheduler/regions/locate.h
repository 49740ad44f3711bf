/* Finds the region that owns a runner. Calls yield. */
#pragma once
#include "scheduler/regions/remote_regions.h"
#include "scheduler/state/runners/handle.h"

/* What this region knows. `token` may be NULL. */
gboolean locate_here(RunnerHandle *handle, const Api__Token *token, Cluster__Location *location, Arena *arena,
                     GError **error);

typedef struct {
    RunnerHandle *handle;    /* This region's, for the name. */
    const Api__Token *token; /* Or NULL. */
    const char *start;       /* The region of REGION/NAME, or empty. */
    gboolean may_guess;      /* The answer may be where it was last found. */
} Search;

/* Sets *home to NULL if that is this region, or if no region has the runner. */
gboolean locate(const Search *search, RemoteRegion **home, GError **error);

/* The other region that has a runner which was created with this name and idempotency key. NULL if none of
 * those that answer has one. */
const char *locate_creation(const SchedulerContext *context, const char *tenant, const char *name,
                            const char *key);
