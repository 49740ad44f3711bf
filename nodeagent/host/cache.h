/* A folder of unpacked things that can be fetched again. Only names with a dot count. */
#pragma once
#include "common/loop/sync.h"

typedef struct {
    const char *folder;
    /* Adds the paths of those in use to a set, which frees them. It never yields. */
    void (*mark)(void *arg, GHashTable *paths);
    void *arg;
    GHashTable *unused_since; /* NULL at first. */
    Lock collecting, renaming;
} Cache;

/* Yields. Removes those that have been unused at every call for `keep_ms`. */
gboolean cache_collect(Cache *cache, int64_t keep_ms, GError **error);
/* Yields. A folder that `mark` names from before this call is either gone afterwards, or stays. */
void cache_await_renames(Cache *cache);
