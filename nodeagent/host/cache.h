/* A folder of unpacked things that can be fetched again. Only names with a dot count. */
#pragma once
#include "common/loop/sync.h"

typedef struct {
    const char *folder;
    /* Adds the path of each entry that is in use to a set, which frees them. It never yields. */
    void (*mark)(void *arg, GHashTable *paths);
    void *arg;
    GHashTable *unused_since; /* NULL at first. */
    Lock collecting, renaming;
} Cache;

/* Yields. Removes the entries that every call during the last `keep_ms` has found unused. */
gboolean cache_collect(Cache *cache, int64_t keep_ms, GError **error);
/* Yields. A folder that `mark` names from before this call is either gone afterwards, or stays. */
void cache_await_renames(Cache *cache);
