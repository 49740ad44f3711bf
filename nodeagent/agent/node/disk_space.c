#include "nodeagent/agent/node/disk_space.h"

#include <sys/statvfs.h>
#include <unistd.h>

#include "common/base/file.h"
#include "nodeagent/life/life.h"
#include "proto/limits.h"

/* With less free than this, even a flush may fail. */
#define FULL_BYTES ((int64_t)(4 * MIB))

gboolean disk_space_complete_config(Config__Node *config, GError **error)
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

/* The host's total of unwritten data is quicker to read than the runners' share of it, so it is tried first.
 */
int64_t disk_space_headroom_bytes(const Node *node, uint64_t enough)
{
    struct statvfs status = { 0 };
    statvfs(node->config->state_dir, &status);
    int64_t above = (int64_t)(status.f_bavail * status.f_frsize) - (int64_t)node->config->disk_floor_bytes;
    g_autoptr(GError) ignored = NULL;
    g_autofree char *memory = file_read_text("/proc/meminfo", &ignored);
    int64_t at_least = above - meminfo_bytes(memory, "\nDirty:") - meminfo_bytes(memory, "\nWriteback:");
    return at_least >= (int64_t)enough ? at_least : above - (int64_t)host_unwritten_bytes(node->host);
}

gboolean disk_space_has_headroom(const Node *node, uint64_t bytes)
{
    return disk_space_headroom_bytes(node, bytes) >= (int64_t)bytes;
}

gboolean disk_space_fits(const Node *node, uint64_t bytes)
{
    return disk_space_has_headroom(node, node->reserved_bytes + bytes);
}

gboolean disk_space_check_flush(const Node *node, GError **error)
{
    return !node->disk_full ||
           disk_space_headroom_bytes(node, 0) + (int64_t)node->config->disk_floor_bytes >= FULL_BYTES ||
           fail(error, ERR_EXHAUSTED, LIFE_NO_SPACE_MESSAGE);
}

gboolean disk_space_check_copy(const Node *node, uint64_t bytes, GError **error)
{
    return disk_space_headroom_bytes(node, bytes) + (int64_t)node->config->disk_floor_bytes / 4 >=
               (int64_t)bytes ||
           fail(error, ERR_EXHAUSTED, LIFE_NO_SPACE_MESSAGE);
}

gboolean memory_is_short(const Node *node)
{
    g_autoptr(GError) ignored = NULL;
    g_autofree char *memory = file_read_text("/proc/meminfo", &ignored);
    return memory && (uint64_t)meminfo_bytes(memory, "\nMemAvailable:") < node->config->memory_floor_bytes;
}
