#include "nodeagent/agent/space/admission.h"

#include <sys/statvfs.h>
#include <unistd.h>

#include "common/policy/label.h"
#include "nodeagent/agent/instance/activity.h"
#include "proto/limits.h"

#define LEAST_FACTOR 0.01
#define LIMIT_FACTOR 1000
#define LIMIT_CORES 100000
#define LIMIT_BYTES (1024 * 1024 * GIB)

static gboolean check_labels(const Config__Node *config, GError **error)
{
    if (config->n_labels > LIMIT_NODE_LABELS)
        return fail(error, ERR_INVALID, "labels: a node has at most %d", LIMIT_NODE_LABELS);
    for (size_t i = 0; i < config->n_labels; i++)
        if (!label_check("labels", config->labels[i]->key, config->labels[i]->value, error))
            return FALSE;
    return TRUE;
}

gboolean admission_configure(Node *node, GError **error)
{
    static const Config__Capacity no_capacity = CONFIG__CAPACITY__INIT;
    static const Config__Overcommit no_overcommit = CONFIG__OVERCOMMIT__INIT;
    const Config__Node *config = node->config;
    const Config__Capacity *given = config->capacity ? config->capacity : &no_capacity;
    const Config__Overcommit *over = config->overcommit ? config->overcommit : &no_overcommit;
    if (!(given->cpu == 0 || (given->cpu >= 0.01 && given->cpu <= LIMIT_CORES)) ||
        MAX(given->memory_bytes, given->disk_bytes) > LIMIT_BYTES)
        return fail(error, ERR_INVALID, "capacity is from 0.01 to %d cores, and at most 1024TiB",
                    LIMIT_CORES);
    struct statvfs disk;
    if (statvfs(config->state_dir, &disk) < 0)
        return fail_errno(error, "examine %s", config->state_dir);

    Api__Load stated = API__LOAD__INIT;
    stated.runners = config->max_runners;
    stated.cpu = given->cpu;
    stated.memory_bytes = given->memory_bytes;
    stated.disk_bytes = given->disk_bytes;
    const Load set = load_read(&stated),
               found = { { 0, g_get_num_processors() * 1000ULL,
                           (uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
                           (uint64_t)disk.f_blocks * disk.f_frsize } };
    const double factors[LOAD_KINDS] = { 0, over->cpu, over->memory, over->disk };
    for (LoadKind kind = 0; kind < LOAD_KINDS; kind++) {
        double factor = factors[kind];
        if (factor != 0 && !(factor >= LEAST_FACTOR && factor <= LIMIT_FACTOR))
            return fail(error, ERR_INVALID, "overcommit: a factor is from %g to %d, not %g", LEAST_FACTOR,
                        LIMIT_FACTOR, factor);
        node->capacity.of[kind] = set.of[kind] ? set.of[kind] : found.of[kind];
        node->limit.of[kind] =
            factor == 0 ? set.of[kind] : MAX((uint64_t)((double)node->capacity.of[kind] * factor + 0.5), 1);
    }
    return check_labels(config, error);
}

static void add_load(void *id, void *instance, void *sum)
{
    *(Load *)sum = load_plus(*(Load *)sum, instance_load(instance));
}

static gboolean check_load(const Node *node, Load load, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    unsigned lacking = load_excess(load, node->limit);
    return !lacking ||
           fail(error, ERR_EXHAUSTED, "it is at its limit of %s", load_name_kinds(lacking, arena));
}

gboolean admission_check(const Node *node, const Stored__Assignment *assignment, GError **error)
{
    const Instance *own = g_hash_table_lookup(node->instances, assignment->id);
    if (own && instance_life(own)->epoch >= assignment->epoch)
        return TRUE; /* That epoch is here already or is over, so nothing new starts. */
    Load load = load_of(assignment->spec->resources);
    g_hash_table_foreach(node->instances, add_load, &load);
    return check_load(node, own ? load_minus(load, instance_load(own)) : load, error);
}

static int compare_idleness(const void *a, const void *b)
{
    int64_t left = activity_time(a), right = activity_time(b);
    return (left > right) - (left < right);
}

static gboolean frees_its_room(const Instance *instance)
{
    return activity_is_vacating(instance) && !instance_is_starting(instance);
}

gboolean admission_make_room(const Node *node, Load wanted, GError **error)
{
    g_autoptr(GList) instances = g_list_sort(g_hash_table_get_values(node->instances), compare_idleness);
    g_autoptr(GList) chosen = NULL;
    Load load = wanted;
    for (const GList *item = instances; item; item = item->next)
        if (!frees_its_room(item->data))
            load = load_plus(load, instance_load(item->data));
    for (const GList *item = instances; item && load_excess(load, node->limit); item = item->next) {
        if (!frees_its_room(item->data) && activity_is_evictable(item->data)) {
            load = load_minus(load, instance_load(item->data));
            chosen = g_list_prepend(chosen, item->data);
        }
    }
    if (!check_load(node, load, error))
        return FALSE;
    for (const GList *item = chosen; item; item = item->next)
        activity_evict(item->data);
    return TRUE;
}
