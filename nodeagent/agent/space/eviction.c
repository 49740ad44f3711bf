#include "nodeagent/agent/space/eviction.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "nodeagent/agent/instance/activity.h"
#include "nodeagent/agent/instance/footprint.h"
#include "nodeagent/agent/node/disk_space.h"
#include "nodeagent/agent/node/health.h"
#include "proto/limits.h"

#define LIMIT_CACHED_DISKS 10000
#define TIDY_MS 1000
#define EVICT_AGAIN_MS 500
#define COLLECT_MS 10000

typedef struct {
    size_t placed, cached;
    uint64_t cached_bytes;
    Instance *oldest_cache;
} Census;

/* Only one runner is evicted at a time, since one may be enough. */
static void evict_longest_idle(const Node *node)
{
    Instance *longest_idle = NULL;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, node->instances);
    for (void *value; g_hash_table_iter_next(&iterator, NULL, &value);) {
        Instance *instance = value;
        if (activity_is_vacating(instance))
            return;
        if (activity_is_evictable(instance) &&
            (!longest_idle || activity_time(instance) < activity_time(longest_idle)))
            longest_idle = instance;
    }
    if (longest_idle)
        activity_evict(longest_idle);
}

/* A disk that may hold work which is in no snapshot is set aside when it loses its epoch. So a cache holds
 * nothing that the store lacks. */
static Census take_census(const Node *node)
{
    Census census = { 0 };
    int64_t oldest_time_us = INT64_MAX;
    g_autoptr(GPtrArray) instances = instances_list(node);
    for (guint i = 0; i < instances->len; i++) {
        Instance *instance = instances->pdata[i];
        census.placed += life_is_awake(instance_life(instance));
        if (instance_life(instance)->state != LIFE_CACHED || instance_is_busy(instance))
            continue;
        const Footprint *footprint = footprint_of_cache(instance);
        census.cached++;
        census.cached_bytes += footprint->cached_bytes;
        if (footprint->cached_time_us < oldest_time_us) {
            oldest_time_us = footprint->cached_time_us;
            census.oldest_cache = instance;
        }
    }
    return census;
}

/* Returns whether the cache has been deleted. It may be NULL. */
static gboolean evict(const Node *node, Instance *cache)
{
    g_autoptr(Instance) instance = cache ? instance_acquire(cache) : NULL;
    g_autoptr(GError) error = NULL;
    if (instance && !instance_delete_cache(instance, &error) && health_state_folder_is_writable(node))
        log_runner(error, instance_assignment(instance)->name, "evict the disk: %s", error->message);
    return instance && !error;
}

static void collect(Cache *cache, int64_t keep_ms)
{
    g_autoptr(GError) error = NULL;
    if (!cache_collect(cache, keep_ms, &error))
        log_warning("tidy %s: %s", cache->folder, error->message);
}

gboolean reservation_make(Reservation *reservation, uint64_t bytes, GError **error)
{
    Node *node = reservation->node;
    while (!disk_space_fits(node, bytes)) {
        if (evict(node, take_census(node).oldest_cache))
            continue;
        collect(&node->images, 0);
        if (!disk_space_fits(node, bytes))
            return fail(error, ERR_EXHAUSTED, LIFE_NO_SPACE_MESSAGE);
    }
    node->reserved_bytes += reservation->bytes = bytes;
    return TRUE;
}

void reservation_clear(Reservation *reservation)
{
    reservation->node->reserved_bytes -= reservation->bytes;
}

static void keep_tidy(void *arg)
{
    const Node *node = arg;
    const Config__Node *config = node->config;
    for (;;) {
        Census census = take_census(node);
        gboolean disk_is_short = !disk_space_has_headroom(node, config->disk_floor_bytes);
        if ((disk_is_short || census.cached_bytes > config->cache_size_bytes ||
             census.cached > LIMIT_CACHED_DISKS) &&
            census.oldest_cache) {
            if (evict(node, census.oldest_cache))
                continue;
        } else if (disk_is_short || census.placed >= config->max_runners || memory_is_short(node)) {
            evict_longest_idle(node);
            coro_sleep(EVICT_AGAIN_MS);
            continue;
        }
        coro_sleep(TIDY_MS);
    }
}

static void mark_code(void *node, GHashTable *paths)
{
    g_autoptr(GPtrArray) instances = instances_list(node);
    for (guint i = 0; i < instances->len; i++)
        footprint_mark_code(instances->pdata[i], paths);
}

static void mark_images(void *node, GHashTable *paths)
{
    g_autoptr(GPtrArray) instances = instances_list(node);
    for (guint i = 0; i < instances->len; i++)
        footprint_mark_images(instances->pdata[i], paths);
}

static void keep_collecting(Node *node, Cache *cache, uint64_t retention_ms)
{
    int64_t keep_ms = (int64_t)MIN(retention_ms, NEVER_MS);
    while (coro_sleep(CLAMP(keep_ms / 4, 100, COLLECT_MS)))
        collect(cache, disk_space_has_headroom(node, node->config->disk_floor_bytes) ? keep_ms : 0);
}

static void keep_collecting_code(void *arg)
{
    Node *node = arg;
    keep_collecting(node, &node->code, node->config->code_retention_ms);
}

static void keep_collecting_images(void *arg)
{
    Node *node = arg;
    keep_collecting(node, &node->images, node->config->image_retention_ms);
}

void eviction_start(Node *node)
{
    node->code = (Cache){ .folder = node->host->code_dir, .mark = mark_code, .arg = node };
    node->images = (Cache){ .folder = node->host->images_dir, .mark = mark_images, .arg = node };
    coro_spawn(keep_tidy, node);
    coro_spawn(keep_collecting_code, node);
    coro_spawn(keep_collecting_images, node);
}
