#include "nodeagent/agent/instance/instance.h"

#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/record_file.h"
#include "nodeagent/agent/instance/instance_internal.h"

static void instance_clear(void *arg)
{
    Instance *instance = arg;
    g_free(instance->id);
    g_free(instance->folder);
    sandbox_release(instance->sandbox);
    g_free(instance->disk_failure);
    g_free(instance->report.snapshot_problem);
    g_free(instance->swap.mounted);
    g_free(instance->swap.staged);
    arena_free(instance->arena);
}

Instance *instance_acquire(Instance *instance)
{
    return g_rc_box_acquire(instance);
}

void instance_release(Instance *instance)
{
    g_rc_box_release_full(instance, instance_clear);
}

Instance *instance_find(const Node *node, const char *id)
{
    Instance *instance = g_hash_table_lookup(node->instances, id);
    return instance ? g_rc_box_acquire(instance) : NULL;
}

Instance *instance_obtain(Node *node, const Stored__Assignment *assignment)
{
    if (!g_hash_table_contains(node->instances, assignment->id)) {
        Instance *instance = g_rc_box_new(Instance);
        *instance = (Instance){ .node = node,
                                .id = g_strdup(assignment->id),
                                .folder = g_build_filename(node->host->runners_dir, assignment->id, NULL),
                                .sandbox = sandbox_new(node->host, assignment->id) };
        instance_assign(instance, assignment);
        g_hash_table_insert(node->instances, instance->id, instance);
    }
    return instance_find(node, assignment->id);
}

GPtrArray *instances_list(const Node *node)
{
    GPtrArray *instances =
        g_ptr_array_new_full(g_hash_table_size(node->instances), (GDestroyNotify)instance_release);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, node->instances);
    for (void *instance; g_hash_table_iter_next(&iterator, NULL, &instance);)
        g_ptr_array_add(instances, instance_acquire(instance));
    return instances;
}

gboolean instance_remove(Instance *instance, GError **error)
{
    if (!loop_remove_tree(instance->folder, error))
        return FALSE;
    life_apply(&instance->life, ON_REMOVED);
    g_hash_table_remove(instance->node->instances, instance->id);
    return TRUE;
}

gboolean instance_delete_cache(Instance *instance, GError **error)
{
    g_autoptr(Held) held = lock_take(&instance->action);
    return life_stop(&instance->life, 0) != ACT_TIDY || instance_remove(instance, error);
}

/* ---- Questions */

const InstanceLife *instance_life(const Instance *instance)
{
    return &instance->life;
}

const Stored__Assignment *instance_assignment(const Instance *instance)
{
    return instance->assignment;
}

Cluster__Instance *instance_describe(const Instance *instance, Arena *arena)
{
    Cluster__Instance *description = message_new(arena, &cluster__instance__descriptor);
    description->tenant = arena_strdup(arena, instance->assignment->tenant);
    description->name = arena_strdup(arena, instance->assignment->name);
    description->id = arena_strdup(arena, instance->id);
    description->epoch = instance->assignment->epoch;
    description->egress_version = network_egress_version(instance->node->network, instance->id);
    return description;
}

const Disk *instance_disk(const Instance *instance)
{
    return instance->disk;
}

gboolean instance_is_busy(const Instance *instance)
{
    return lock_is_held(&instance->action);
}

gboolean instance_is_starting(const Instance *instance)
{
    return instance->pending_starts > 0;
}

Load instance_load(const Instance *instance)
{
    if (instance->pending_starts)
        return instance->pending_load;
    return life_holds_resources(&instance->life) ? load_of(instance->assignment->spec->resources)
                                                 : (Load){ 0 };
}

unsigned node_freezes(const Node *node)
{
    return (node->fenced ? FROZEN_NO_LEASE : 0) | (node->disk_full ? FROZEN_NODE_FULL : 0);
}

gboolean instance_is_running(const Instance *instance, uint64_t epoch)
{
    return life_is_running(&instance->life, epoch, node_freezes(instance->node));
}

gboolean instance_is_usable(const Instance *instance)
{
    return life_is_usable(&instance->life, node_freezes(instance->node));
}

gboolean instance_check_usable(const Instance *instance, GError **error)
{
    return life_check_usable(&instance->life, node_freezes(instance->node), error);
}

gboolean instance_is_idle_frozen(const Instance *instance)
{
    return (instance->life.freezes & FROZEN_IDLE) != 0;
}

uint64_t instance_count_writes(const Instance *instance)
{
    return writers_count(instance->node->writers, instance->kernel_id);
}

gboolean instance_open_vault(const Instance *instance, const Cluster__DataKey *key, Vault *vault,
                             GError **error)
{
    vault->store = instance->node->store;
    vault->tenant = g_intern_string(instance->assignment->tenant);
    return (key && key_init(&vault->key, key->secret)) ||
           fail(error, ERR_INVALID, "the request has no data key");
}

/* ---- What schedulers have said */

void instance_note_abandoned(Instance *instance, uint64_t abandoned_epoch)
{
    life_note_abandoned(&instance->life, abandoned_epoch);
}

void instance_note_unknown(Instance *instance, uint64_t epoch)
{
    life_note_unknown(&instance->life, epoch);
}

/* ---- Freezing */

void instance_apply_freeze(const Instance *instance)
{
    g_autoptr(GError) error = NULL;
    const Node *node = instance->node;
    gboolean frozen = life_freeze_reasons(&instance->life, node_freezes(node)) != 0;
    if (instance->life.epoch && !sandbox_set_frozen(instance->sandbox, frozen, &error))
        log_runner(error, instance->assignment->name, "%s", error->message);
    if (node->network)
        network_note_frozen(node->network, instance->id, frozen && !error);
}

gboolean instance_set_frozen(Instance *instance, FreezeReason reason, gboolean is_frozen)
{
    if (!life_set_frozen(&instance->life, reason, is_frozen))
        return FALSE;
    instance_apply_freeze(instance);
    return TRUE;
}

static void apply_freeze(void *id, void *instance, void *unused)
{
    instance_apply_freeze(instance);
}

void instances_apply_freeze(Node *node)
{
    node->freeze_generation++;
    g_hash_table_foreach(node->instances, apply_freeze, NULL);
}

/* ---- The assignment */

void instance_assign(Instance *instance, const Stored__Assignment *assignment)
{
    g_autoptr(Arena) old = instance->arena;
    instance->arena = arena_new();
    instance->assignment = message_clone(instance->arena, assignment);
    instance->assignment->epoch = instance->life.epoch;
    instance->node->assignments++;
    instance->uploads.last_number = 0;
    instance->footprint = (Footprint){ 0 };
    instance->swap.checked = instance->swap.ended = instance->swap.failures = 0;
    g_clear_pointer(&instance->disk_failure, g_free);
}

typedef struct {
    const char *folder;
    const Stored__Assignment *assignment;
    gboolean is_durable;
} Saving;

/* Blocks. */
static gboolean write_assignment(void *arg, GError **error)
{
    const Saving *saving = arg;
    g_autofree char *path = g_build_filename(saving->folder, ASSIGNMENT_FILE, NULL);
    return saving->is_durable
               ? record_save(path, saving->assignment, error) && path_sync(saving->folder, error)
               : record_save_quickly(path, saving->assignment, error);
}

static gboolean save(Instance *instance, gboolean is_durable, GError **error)
{
    g_autoptr(Held) held = lock_take(&instance->saving);
    g_autoptr(Arena) arena = arena_new();
    Saving saving = { .folder = instance->folder,
                      .assignment = message_clone(arena, instance->assignment),
                      .is_durable = is_durable };
    return loop_offload(write_assignment, &saving, error);
}

gboolean instance_save(Instance *instance, GError **error)
{
    return save(instance, TRUE, error);
}

gboolean instance_save_quickly(Instance *instance, GError **error)
{
    return save(instance, FALSE, error);
}
