/* Finds the region that owns a runner. Calls yield. */
#pragma once
#include "scheduler/regions/remote_regions.h"
#include "scheduler/state/runners/handle.h"

/* Fills in what this region knows of the runner's location. Unless `token` is NULL, a runner that it cannot
 * see has no location. */
gboolean locate_here(RunnerHandle *handle, const Api__Token *token, Cluster__Location *location, Arena *arena,
                     GError **error);

typedef struct {
    RunnerHandle *handle;    /* This region's handle for the name, with SCOPE_ALL_RUNNERS. */
    const Api__Token *token; /* Only the runners that this token can see are found. NULL finds all. */
    const char *start;       /* The region of REGION/NAME, or empty. */
    gboolean may_guess;      /* The answer may be the region in which the runner was last found, unchecked. */
} Search;

/* Sets *home to NULL if that is this region, or if no region has the runner. */
gboolean locate(const Search *search, RemoteRegion **home, GError **error);

/* The other region that has a runner which was created with this name and idempotency key. NULL if none of
 * those that answer has one. */
const char *locate_creation(const SchedulerContext *context, const char *tenant, const char *name,
                            const char *key);
