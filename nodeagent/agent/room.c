#include "nodeagent/agent/room.h"

#include <sys/statvfs.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "nodeagent/agent/health.h"
#include "nodeagent/agent/idle.h"
#include "nodeagent/host/cache.h"
#include "nodeagent/host/code.h"
#include "nodeagent/host/image.h"
#include "proto/limits.h"

#define LIMIT_CACHED_DISKS 10000
#define TIDY_MS 1000
#define CROWDED_MS 500
#define COLLECT_MS 10000
/* With less free than this, even a flush may fail. */
#define FULL_BYTES ((int64_t)(4 * MIB))

gboolean room_complete_config(Config__Node *config, GError **error)
{
    struct statvfs status;
    if (statvfs(config->state_dir, &status) < 0)
        return fail_errno(error, "examine %s", config->state_dir);
    uint64_t disk_bytes = (uint64_t)status.f_blocks * status.f_frsize;
    if (!config->disk_floor_bytes)
        config->disk_floor_bytes = MIN(disk_bytes / 10, 2 * GIB);
    if (!config->cache_size_bytes)
        config->cache_size_bytes = disk_bytes / 4;
    if (!config->code_retention_ms)
        config->code_retention_ms = 600000;
    if (!config->image_retention_ms)
        config->image_retention_ms = 24 * 3600000ULL;
    if (!config->set_aside_retention_ms)
        config->set_aside_retention_ms = 7 * 86400000ULL;
    if (!config->memory_floor_bytes)
        config->memory_floor_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 20;
    return TRUE;
}

static int64_t meminfo_bytes(const char *text, const char *key)
{
    const char *line = text ? strstr(text, key) : NULL;
    return line ? g_ascii_strtoll(line + strlen(key), NULL, 10) * 1024 : 0;
}

/* All that the host has yet to write is quicker to learn than the runners' part of it. */
int64_t room_headroom_bytes(const Node *node, uint64_t enough)
{
    struct statvfs status = { 0 };
    statvfs(node->config->state_dir, &status);
    int64_t above = (int64_t)(status.f_bavail * status.f_frsize) - (int64_t)node->config->disk_floor_bytes;
    g_autofree char *memory = file_read_text("/proc/meminfo", NULL);
    int64_t at_least = above - meminfo_bytes(memory, "\nDirty:") - meminfo_bytes(memory, "\nWriteback:");
    return at_least >= (int64_t)enough ? at_least
                                       : above - (int64_t)cgroups_unwritten_bytes(node->host->cgroups);
}

static gboolean has_headroom(const Node *node, uint64_t bytes)
{
    return room_headroom_bytes(node, bytes) >= (int64_t)bytes;
}

gboolean room_has_space(const Node *node, uint64_t bytes)
{
    return has_headroom(node, node->reserved_bytes + bytes);
}

static gboolean fail_for_space(GError **error)
{
    return fail(error, ERR_EXHAUSTED,
                "the node is short of disk space; free some, or hibernate or delete a runner");
}

gboolean room_check_disk(const Node *node, GError **error)
{
    return !node->starved || fail_for_space(error);
}

gboolean room_check_flush(const Node *node, GError **error)
{
    return !node->starved ||
           room_headroom_bytes(node, 0) + (int64_t)node->config->disk_floor_bytes >= FULL_BYTES ||
           fail_for_space(error);
}

gboolean room_check_copy(const Node *node, uint64_t bytes, GError **error)
{
    return room_headroom_bytes(node, bytes) + (int64_t)node->config->disk_floor_bytes / 4 >= (int64_t)bytes ||
           fail_for_space(error);
}

static gboolean memory_is_short(const Node *node)
{
    g_autofree char *memory = file_read_text("/proc/meminfo", NULL);
    return memory && (uint64_t)meminfo_bytes(memory, "\nMemAvailable:") < node->config->memory_floor_bytes;
}

typedef struct {
    size_t placed, cached;
    uint64_t cached_bytes;
    Instance *oldest_cache;
} Census;

static void count_cache(Census *census, Instance *instance)
{
    if (!instance->cached_time_us) {
        struct stat image = volume_image_status(instance->folder);
        instance->cached_bytes = (uint64_t)image.st_blocks * S_BLKSIZE;
        instance->cached_time_us =
            MAX(image.st_mtim.tv_sec * G_USEC_PER_SEC + image.st_mtim.tv_nsec / 1000, 1);
    }
    census->cached++;
    census->cached_bytes += instance->cached_bytes;
    if (!census->oldest_cache || instance->cached_time_us < census->oldest_cache->cached_time_us)
        census->oldest_cache = instance;
}

/* A disk that may have work which is in no snapshot is set aside when it loses its epoch. So the store has
 * all that a cache has. */
static void count_instance(void *id, void *value, void *arg)
{
    Instance *instance = value;
    Census *census = arg;
    if (!instance->assignment->epoch && !lock_is_held(&instance->turn)) {
        count_cache(census, instance);
        return;
    }
    census->placed +=
        (instance->assignment->epoch || instance->claims) && !instance->stale && !instance->paused;
}

/* One runner gives way at a time, since each may be enough. */
static void crowd_out_longest_idle(const Node *node)
{
    Instance *longest_idle = NULL;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, node->instances);
    for (void *value; g_hash_table_iter_next(&iterator, NULL, &value);) {
        Instance *instance = value;
        if (instance->assignment->epoch && (instance->idle.crowded_out || !instance->is_open))
            return;
        if (idle_may_give_way(instance) &&
            (!longest_idle || instance->idle.active_at < longest_idle->idle.active_at))
            longest_idle = instance;
    }
    if (longest_idle)
        idle_crowd_out(longest_idle);
}

static Census take_census(const Node *node)
{
    Census census = { 0 };
    g_hash_table_foreach(node->instances, count_instance, &census);
    return census;
}

/* FALSE if there was none, or it stays. */
static gboolean evict(Instance *cache)
{
    g_autoptr(Instance) instance = cache ? g_rc_box_acquire(cache) : NULL;
    g_autoptr(GError) error = NULL;
    if (instance && !instance_stop(instance, 0, TRUE, &error) &&
        health_check_state_folder(instance->node, NULL))
        log_runner(error, instance->assignment->name, "evict the disk: %s", error->message);
    return instance && !error;
}

static void collect(Cache *cache, int64_t keep_ms)
{
    g_autoptr(GError) error = NULL;
    if (!cache_collect(cache, keep_ms, &error))
        log_warning("tidy %s: %s", cache->folder, error->message);
}

gboolean room_reserve(Room *room, uint64_t bytes, GError **error)
{
    Node *node = room->node;
    while (!room_has_space(node, bytes)) {
        if (evict(take_census(node).oldest_cache))
            continue;
        collect(&node->images, 0);
        if (!room_has_space(node, bytes))
            return fail_for_space(error);
    }
    node->reserved_bytes += room->bytes = bytes;
    return TRUE;
}

void room_clear(Room *room)
{
    room->node->reserved_bytes -= room->bytes;
}

static void keep_tidy(void *arg)
{
    const Node *node = arg;
    const Config__Node *config = node->config;
    for (;;) {
        Census census = take_census(node);
        gboolean disk_is_short = !has_headroom(node, config->disk_floor_bytes);
        if ((disk_is_short || census.cached_bytes > config->cache_size_bytes ||
             census.cached > LIMIT_CACHED_DISKS) &&
            census.oldest_cache) {
            if (evict(census.oldest_cache))
                continue;
        } else if (disk_is_short || census.placed >= config->max_runners || memory_is_short(node)) {
            crowd_out_longest_idle(node);
            coro_sleep(CROWDED_MS);
            continue;
        }
        coro_sleep(TIDY_MS);
    }
}

static void mark_code(void *arg, GHashTable *paths)
{
    const Node *node = arg;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, node->instances);
    for (void *value; g_hash_table_iter_next(&iterator, NULL, &value);) {
        const Instance *instance = value;
        const char *bundles[] = { instance->assignment->bundle, instance->swap.staged,
                                  instance->swap.mounted };
        const Stored__Assignment *assignment = instance->assignment;
        for (size_t i = 0; assignment->epoch && i < assignment->n_former_bundles; i++)
            g_hash_table_add(
                paths, code_path(node->host->code_dir, assignment->tenant, assignment->former_bundles[i]));
        for (size_t i = 0; i < G_N_ELEMENTS(bundles); i++)
            if (bundles[i])
                g_hash_table_add(paths,
                                 code_path(node->host->code_dir, instance->assignment->tenant, bundles[i]));
    }
}

static void mark_images(void *arg, GHashTable *paths)
{
    const Node *node = arg;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, node->instances);
    for (void *value; g_hash_table_iter_next(&iterator, NULL, &value);) {
        const Instance *instance = value;
        g_hash_table_add(paths, image_path(node->host->images_dir, instance->assignment));
        if (instance->next_assignment)
            g_hash_table_add(paths, image_path(node->host->images_dir, instance->next_assignment));
    }
}

static void keep_collecting(Node *node, Cache *cache, uint64_t retention_ms)
{
    int64_t keep_ms = (int64_t)MIN(retention_ms, NEVER_MS);
    while (coro_sleep(CLAMP(keep_ms / 4, 100, COLLECT_MS)))
        collect(cache, has_headroom(node, node->config->disk_floor_bytes) ? keep_ms : 0);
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

void room_start(Node *node)
{
    node->code = (Cache){ .folder = node->host->code_dir, .mark = mark_code, .arg = node };
    node->images = (Cache){ .folder = node->host->images_dir, .mark = mark_images, .arg = node };
    coro_spawn(keep_tidy, node);
    coro_spawn(keep_collecting_code, node);
    coro_spawn(keep_collecting_images, node);
}
