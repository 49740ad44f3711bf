#include "nodeagent/host/cache.h"

#include "nodeagent/host/pooled.h"

#define TRASH "trash"

/* A folder is first renamed, so that no one finds it half deleted. */
static gboolean move_unused_to_trash(Cache *cache, int64_t keep_ms, const char *trash, GError **error)
{
    g_auto(GStrv) names = pooled_folder_list(cache->folder, error);
    g_autoptr(Held) held = lock_take(&cache->renaming);
    g_autoptr(GHashTable) earlier = cache->unused_since;
    g_autoptr(GHashTable) used = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    cache->unused_since = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    cache->mark(cache->arg, used);
    for (char **name = names; name && *name; name++) {
        g_autofree char *path = g_build_filename(cache->folder, *name, NULL),
                        *gone = g_build_filename(trash, *name, NULL);
        if (!strchr(*name, '.') || g_hash_table_contains(used, path))
            continue;
        const int64_t *known = earlier ? g_hash_table_lookup(earlier, *name) : NULL;
        int64_t since = known ? *known : g_get_monotonic_time();
        g_autoptr(GError) ignored = NULL;
        if (!deadline_passed(since + keep_ms * 1000) || !pooled_folder_make(trash, 0700, &ignored) ||
            !pooled_rename(path, gone, &ignored))
            g_hash_table_insert(cache->unused_since, g_strdup(*name), g_memdup2(&since, sizeof since));
    }
    return names != NULL;
}

gboolean cache_collect(Cache *cache, int64_t keep_ms, GError **error)
{
    g_autoptr(Held) held = lock_take(&cache->collecting);
    g_autofree char *trash = g_build_filename(cache->folder, TRASH, NULL);
    return move_unused_to_trash(cache, keep_ms, trash, error) &&
           (!pooled_exists(trash) || loop_remove_tree(trash, error));
}

void cache_await_renames(Cache *cache)
{
    lock_release(lock_take(&cache->renaming));
}
