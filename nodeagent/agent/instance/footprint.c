#include "nodeagent/agent/instance/footprint.h"

#include "nodeagent/agent/instance/instance_internal.h"
#include "nodeagent/host/code.h"
#include "nodeagent/host/image.h"

uint64_t footprint_measure_growth(Instance *instance)
{
    Footprint *footprint = &instance->footprint;
    uint64_t bytes = (uint64_t)disk_file_status(instance->folder).st_blocks * S_BLKSIZE +
                     sandbox_unwritten_bytes(instance->sandbox);
    footprint->least_bytes = footprint->least_bytes ? MIN(footprint->least_bytes, bytes) : bytes;
    return bytes - footprint->least_bytes;
}

void footprint_forget_growth(Instance *instance)
{
    instance->footprint.least_bytes = 0;
}

const Footprint *footprint_of_cache(Instance *instance)
{
    Footprint *footprint = &instance->footprint;
    if (!footprint->cached_time_us) {
        struct stat file = disk_file_status(instance->folder);
        footprint->cached_bytes = (uint64_t)file.st_blocks * S_BLKSIZE;
        footprint->cached_time_us =
            MAX(file.st_mtim.tv_sec * G_USEC_PER_SEC + file.st_mtim.tv_nsec / 1000, 1);
    }
    return footprint;
}

void footprint_mark_code(const Instance *instance, GHashTable *paths)
{
    const Stored__Assignment *assignment = instance->assignment;
    const char *code_dir = instance->node->host->code_dir;
    const char *bundles[] = { assignment->bundle, instance->swap.staged, instance->swap.mounted };
    for (size_t i = 0; i < G_N_ELEMENTS(bundles); i++)
        if (bundles[i])
            g_hash_table_add(paths, code_path(code_dir, assignment->tenant, bundles[i]));
    for (size_t i = 0; assignment->epoch && i < assignment->n_former_bundles; i++)
        g_hash_table_add(paths, code_path(code_dir, assignment->tenant, assignment->former_bundles[i]));
}

void footprint_mark_images(const Instance *instance, GHashTable *paths)
{
    const char *images_dir = instance->node->host->images_dir;
    g_hash_table_add(paths, image_path(images_dir, instance->assignment));
    if (instance->footprint.next_assignment)
        g_hash_table_add(paths, image_path(images_dir, instance->footprint.next_assignment));
}
