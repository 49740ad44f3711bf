#include "nodeagent/host/cache.h"

#include <stdio.h>

#include "common/base/file.h"

#define TRASH "trash"

/* A folder goes by a rename, before anything can yield, so no one finds half of one or starts to use it. */
gboolean cache_collect(Cache *cache, int64_t keep_ms, GError **error)
{
    g_autoptr(Held) held = lock_take(&cache->collecting);
    g_autoptr(GHashTable) earlier = cache->unused_since;
    g_autoptr(GHashTable) used = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    cache->unused_since = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    g_autofree char *trash = g_build_filename(cache->folder, TRASH, NULL);
    g_auto(GStrv) names = folder_list(cache->folder, error);
    cache->mark(cache->arg, used);
    for (char **name = names; name && *name; name++) {
        g_autofree char *path = g_build_filename(cache->folder, *name, NULL),
                        *gone = g_build_filename(trash, *name, NULL);
        if (!strchr(*name, '.') || g_hash_table_contains(used, path))
            continue;
        const int64_t *known = earlier ? g_hash_table_lookup(earlier, *name) : NULL;
        int64_t since = known ? *known : g_get_monotonic_time();
        if (!deadline_passed(since + keep_ms * 1000) || !folder_make(trash, 0700, NULL) ||
            rename(path, gone) < 0)
            g_hash_table_insert(cache->unused_since, g_strdup(*name), g_memdup2(&since, sizeof since));
    }
    return names && (!g_file_test(trash, G_FILE_TEST_EXISTS) || loop_remove_tree(trash, error));
}
