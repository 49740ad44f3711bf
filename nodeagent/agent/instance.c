#include "nodeagent/agent/instance.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/log.h"
#include "nodeagent/agent/keeper.h"
#include "nodeagent/host/blank.h"
#include "nodeagent/host/code.h"
#include "snapshot/snapshot.h"

#define ASSIGNMENT_FILE "assignment"

static void instance_clear(void *arg)
{
    Instance *instance = arg;
    g_free(instance->id);
    g_free(instance->folder);
    arena_free(instance->arena);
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

static void assign(Instance *instance, const Stored__Assignment *assignment, uint64_t epoch)
{
    g_autoptr(Arena) old = instance->arena;
    instance->arena = arena_new();
    instance->assignment = message_clone(instance->arena, assignment);
    instance->assignment->epoch = epoch;
    instance->paused = epoch && assignment->paused_upload;
    instance->stale = instance->broken = FALSE;
}

Instance *instance_obtain(Node *node, const Stored__Assignment *assignment)
{
    if (!g_hash_table_contains(node->instances, assignment->id)) {
        Instance *instance = g_rc_box_new0(Instance);
        *instance = (Instance){ node, g_strdup(assignment->id),
                                g_build_filename(node->host->runners_dir, assignment->id, NULL) };
        assign(instance, assignment, 0);
        g_hash_table_insert(node->instances, instance->id, instance);
    }
    return instance_find(node, assignment->id);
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

gboolean instance_is_running(const Instance *instance, uint64_t epoch)
{
    return instance->assignment->epoch == epoch && instance->keeper && !instance->seat.suspending &&
           !instance->stale && !instance->node->fenced;
}

void instance_apply_freeze(const Instance *instance)
{
    g_autoptr(GError) error = NULL;
    gboolean frozen = instance->paused || instance->stale || instance->node->fenced;
    if (instance->assignment->epoch &&
        !cgroup_set_frozen(instance->node->host->cgroups, instance->id, frozen, &error))
        log_error("%s: %s", instance->assignment->name, error->message);
}

/* ---- The assignment's file */

static char *assignment_path(const char *folder)
{
    return g_build_filename(folder, ASSIGNMENT_FILE, NULL);
}

/* Blocks. */
static gboolean save_durably(void *arg, GError **error)
{
    const Instance *instance = arg;
    g_autofree char *path = assignment_path(instance->folder);
    return record_save(path, instance->assignment, error) && folder_sync(instance->folder, error);
}

/* For when the disk holds nothing that the store does not: if the file is lost, the disk is thrown away. */
static gboolean save_quickly(const Instance *instance, GError **error)
{
    g_autofree char *path = assignment_path(instance->folder);
    g_autoptr(GBytes) bytes = message_encode(instance->assignment);
    return file_replace_quickly(path, binary_from_bytes(bytes), 0600, error);
}

static gboolean sync_folder(void *folder, GError **error)
{
    g_autofree char *path = assignment_path(folder);
    auto_fd file = open(path, O_RDONLY | O_CLOEXEC);
    return volume_sync_image(folder, error) &&
           ((file >= 0 && fsync(file) == 0) || fail_errno(error, "sync %s", path)) &&
           folder_sync(folder, error);
}

/* A start does not wait for this. If the machine fails first, the runner recovers as from a lost node. */
static void sync_after_start(void *arg)
{
    g_autoptr(Instance) instance = arg;
    g_autoptr(GError) error = NULL;
    coro_sleep(20);
    if (!loop_offload(sync_folder, instance->folder, &error) && !instance->removed &&
        !error_is(error, ERR_NOT_FOUND))
        log_warning("%s", error->message);
}

/* ---- Ending */

static gboolean shut_down(Instance *instance, GError **error)
{
    keeper_stop(instance);
    if (!instance->volume)
        instance->volume = volume_find(instance->folder, NULL);
    /* A process cannot finish dying on a frozen file system. */
    if ((instance->volume && !volume_thaw(instance->volume, error)) || !keeper_kill(instance, error))
        return FALSE;
    g_clear_pointer(&instance->volume, volume_free);
    return TRUE;
}

gboolean instance_shut_down(Instance *instance, GError **error)
{
    g_autoptr(Held) turn = lock_take(&instance->turn);
    auto_fd detached = shut_down(instance, error) ? volume_open_image(instance->folder, error) : -1;
    return detached >= 0;
}

/* Leaves the disk as a cache. */
static gboolean end(Instance *instance, GError **error)
{
    instance->stale = TRUE;
    if (!shut_down(instance, error))
        return FALSE;
    instance->ended_epoch = MAX(instance->ended_epoch, instance->assignment->epoch);
    assign(instance, instance->assignment, 0);
    save_quickly(instance,
                 NULL); /* If the old epoch stays in the file, the next agent is told that it is stale. */
    return TRUE;
}

static gboolean remove_tree(void *path, GError **error)
{
    return tree_remove(path, error);
}

static gboolean remove_instance(Instance *instance, GError **error)
{
    if (!loop_offload(remove_tree, instance->folder, error))
        return FALSE;
    instance->removed = TRUE;
    g_hash_table_remove(instance->node->instances, instance->id);
    return TRUE;
}

gboolean instance_stop(Instance *instance, uint64_t epoch, gboolean remove_disk, GError **error)
{
    g_autoptr(Held) turn = lock_take(&instance->turn);
    if (instance->removed || instance->assignment->epoch > epoch)
        return TRUE;
    remove_disk |= instance->broken;
    return (!instance->assignment->epoch || end(instance, error)) &&
           (!remove_disk || remove_instance(instance, error));
}

/* ---- Starting */

static gboolean open_vault(Vault *vault, const Instance *instance, const Cluster__DataKey *key,
                           GError **error)
{
    vault->store = instance->node->store;
    vault->tenant = g_intern_string(instance->assignment->tenant);
    return (key && key_init(&vault->key, key->secret)) ||
           fail(error, ERR_INVALID, "the request has no data key");
}

static void vault_clear(Vault *vault)
{
    key_wipe(&vault->key);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Vault, vault_clear)

static gboolean prepare(const Instance *instance, const Cluster__StartRunnerRequest *request, GError **error)
{
    const Host *host = instance->node->host;
    const Stored__Assignment *assignment = request->assignment;
    g_auto(Vault) vault = { 0 };
    if (!open_vault(&vault, instance, request->key, error) || !folder_make(instance->folder, 0700, error) ||
        (*assignment->code_digest && !code_fetch(host->code_dir, &vault, assignment->code_digest, error)))
        return FALSE;
    auto_fd image = volume_open_image(instance->folder, error);
    if (image < 0)
        return FALSE;
    if (!request->snapshot)
        return blank_copy(host->blanks_dir, assignment->spec->resources->disk_bytes, image, error);
    return snapshot_restore(&vault, request->snapshot, image, error) || fail_in(error, "restore the disk: ");
}

gboolean instance_start(Instance *instance, const Cluster__StartRunnerRequest *request, GError **error)
{
    g_autoptr(Held) turn = lock_take(&instance->turn);
    uint64_t epoch = request->assignment->epoch;
    if (instance->removed || epoch < instance->assignment->epoch || epoch <= instance->ended_epoch)
        return fail(error, ERR_ABORTED, "epoch %" G_GUINT64_FORMAT " is over", epoch);
    if (epoch == instance->assignment->epoch)
        return TRUE;
    if ((instance->assignment->epoch && !end(instance, error)) || !prepare(instance, request, error))
        return FALSE;

    assign(instance, request->assignment, epoch);
    if (!save_quickly(instance, error) || !keeper_launch(instance, request->grant, error)) {
        end(instance, NULL);
        return FALSE;
    }
    keeper_start(instance, FALSE);
    coro_spawn(sync_after_start, g_rc_box_acquire(instance));
    return TRUE;
}

/* ---- Snapshots */

static gboolean upload(Instance *instance, const Cluster__SnapshotRunnerRequest *request, GError **error)
{
    Stored__Assignment *assignment = instance->assignment;
    g_auto(Vault) vault = { 0 };
    keeper_suspend(instance);
    instance->paused = TRUE;
    instance_apply_freeze(instance);
    if (!open_vault(&vault, instance, request->key, error) ||
        !cgroup_await_frozen(instance->node->host->cgroups, instance->id, error))
        return FALSE;
    auto_fd image = keeper_attach(instance, error) ? volume_freeze(instance->volume, error) : -1;
    instance->broken |= error_is(*error, ERR_DAMAGED);
    if (image < 0 || !(assignment->snapshot = snapshot_write(&vault, image, request->parent, request->prefix,
                                                             instance->arena, error)))
        return FALSE;
    assignment->paused_upload = request->upload;
    return loop_offload(save_durably, instance, error);
}

static void run_on(Instance *instance, uint64_t failed_upload)
{
    g_autoptr(GError) error = NULL;
    instance->assignment->failed_upload = failed_upload;
    instance->assignment->paused_upload = 0;
    instance->assignment->snapshot = NULL;
    if (!loop_offload(save_durably, instance, &error))
        log_warning("%s", error->message);
    g_clear_error(&error);
    if (instance->volume && !volume_thaw(instance->volume, &error))
        log_error("%s: %s", instance->assignment->name, error->message);
    instance->paused = FALSE;
    instance_apply_freeze(instance);
    keeper_start(instance, FALSE); /* A process that has suspended expects to be replaced. */
}

const Stored__SnapshotRef *instance_snapshot(Instance *instance,
                                             const Cluster__SnapshotRunnerRequest *request, GError **error)
{
    g_autoptr(Held) turn = lock_take(&instance->turn);
    const Stored__Assignment *assignment = instance->assignment;
    if (assignment->epoch != request->instance->epoch) {
        error_set(error, ERR_NOT_FOUND, "the instance is not here");
    } else if (request->upload <= assignment->failed_upload) {
        error_set(error, ERR_ABORTED, "the upload has failed");
    } else if (request->upload == assignment->paused_upload || upload(instance, request, error)) {
        return assignment->snapshot;
    } else {
        log_warning("snapshot %s: %s", assignment->name, (*error)->message);
        error_recode(error, instance->broken ? ERR_NOT_FOUND : ERR_ABORTED);
        if (!instance->broken)
            run_on(instance, request->upload);
    }
    return NULL;
}

/* ---- What an earlier agent left */

static gboolean load(Node *node, char *id, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autofree char *path = assignment_path(arena_printf(arena, "%s/%s", node->host->runners_dir, id));
    Stored__Assignment unknown = STORED__ASSIGNMENT__INIT;
    unknown.id = id;
    const Stored__Assignment *found = record_load(arena, &stored__assignment__descriptor, path, error);
    if (!found && !error_is(*error, ERR_NOT_FOUND) && !error_is(*error, ERR_DAMAGED))
        return FALSE;
    g_clear_error(error);

    g_autoptr(Instance) instance = instance_obtain(node, found ? found : &unknown);
    if (!found || !found->epoch)
        return shut_down(instance, error) && (found || remove_instance(instance, error));
    assign(instance, found, found->epoch);
    /* An upload that was cut short has left it frozen. */
    instance->volume = volume_find(instance->folder, NULL);
    return !instance->volume || ((instance->paused || volume_thaw(instance->volume, error)) &&
                                 (!node->network || network_attach(node->network, found, instance->folder,
                                                                   volume_number(instance->volume), error)));
}

gboolean instances_load(Node *node, GError **error)
{
    node->instances = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)instance_release);
    g_auto(GStrv) ids = folder_list(node->host->runners_dir, error);
    for (char **id = ids; id && *id; id++)
        if (!load(node, *id, error))
            return fail_in(error, "runner %s: ", *id);
    return ids != NULL;
}
