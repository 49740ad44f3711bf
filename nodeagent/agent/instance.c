#include "nodeagent/agent/instance.h"

#include "common/base/failpoint.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "nodeagent/agent/idle.h"
#include "nodeagent/agent/keeper.h"
#include "nodeagent/agent/provision.h"
#include "nodeagent/agent/repair.h"
#include "nodeagent/agent/room.h"
#include "nodeagent/agent/set_aside.h"
#include "nodeagent/agent/upload.h"
#include "nodeagent/host/changes.h"

static void instance_clear(void *arg)
{
    Instance *instance = arg;
    g_free(instance->id);
    g_free(instance->folder);
    g_free(instance->idle.problem);
    g_free(instance->swap.mounted);
    g_free(instance->swap.staged);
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
    instance->node->assignments++;
    instance->paused = epoch && assignment->paused_hibernation;
    instance->last_upload = instance->cached_bytes = instance->cached_time_us = 0;
    instance->stale = instance->disk_has_failed = instance->broken = FALSE;
    instance->fate = WORK_STORED;
    instance->growth = (Growth){ 0 };
    instance->swap.checked = instance->swap.ended = instance->swap.setbacks = 0;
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
    return instance->assignment->epoch == epoch && instance->is_open && !instance->stale &&
           !instance->node->fenced;
}

void instance_note_abandoned(Instance *instance, uint64_t abandoned_epoch)
{
    if (instance->assignment->epoch && instance->assignment->epoch <= abandoned_epoch)
        instance->fate = MAX(instance->fate, WORK_ABANDONED);
}

gboolean instance_check_usable(const Instance *instance, GError **error)
{
    if (instance->growth.is_stopped)
        return fail(
            error, ERR_EXHAUSTED,
            "the node is short of disk space, and has frozen this runner since it kept growing; free some, "
            "or hibernate the runner with --force");
    return room_check_disk(instance->node, error) &&
           (!instance->disk_has_failed || fail(error, ERR_EXHAUSTED,
                                               "a write to the runner's disk has failed on its node; the "
                                               "runner starts again on that disk once "
                                               "the node is healthy"));
}

uint64_t instance_count_writes(const Instance *instance)
{
    return writers_count(instance->node->writers, instance->cgroup);
}

void instance_apply_freeze(const Instance *instance)
{
    g_autoptr(GError) error = NULL;
    const Node *node = instance->node;
    gboolean frozen = instance->paused || instance->stale || instance->idle.dozing ||
                      instance->swap.is_switching || node->fenced || !instance_check_usable(instance, NULL);
    if (instance->assignment->epoch && !cgroup_set_frozen(node->host->cgroups, instance->id, frozen, &error))
        log_runner(error, instance->assignment->name, "%s", error->message);
    if (node->network)
        network_note_frozen(node->network, instance->id, frozen && !error);
}

static void apply_freeze(void *id, void *instance, void *unused)
{
    instance_apply_freeze(instance);
}

void instances_apply_freeze(Node *node)
{
    node->standstills++;
    g_hash_table_foreach(node->instances, apply_freeze, NULL);
}

/* ---- The assignment's file */

static char *assignment_path(const char *folder)
{
    return g_build_filename(folder, ASSIGNMENT_FILE, NULL);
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
    g_autofree char *path = assignment_path(saving->folder);
    return saving->is_durable
               ? record_save(path, saving->assignment, error) && path_sync(saving->folder, error)
               : record_save_quickly(path, saving->assignment, error);
}

static gboolean save(Instance *instance, gboolean is_durable, GError **error)
{
    g_autoptr(Held) turn = lock_take(&instance->saving);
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

static gboolean sync_folder(void *folder, GError **error)
{
    g_autofree char *path = assignment_path(folder), *parent = g_path_get_dirname(folder);
    return volume_sync_image(folder, error) && path_sync(path, error) && path_sync(folder, error) &&
           path_sync(parent, error);
}

/* A start does not wait for this. If the machine fails first, the runner recovers as from a lost node. */
static void tidy_after_start(void *arg)
{
    g_autoptr(Instance) instance = arg;
    g_autoptr(GError) error = NULL;
    coro_sleep(20);
    if (!loop_offload(sync_folder, instance->folder, &error) && !instance->removed &&
        !error_is(error, ERR_NOT_FOUND))
        log_warning("%s", error->message);
    g_clear_error(&error);
    if (!instance->node->starved && !spare_refill(instance->node->spare, &error))
        log_warning("%s", error->message);
}

/* ---- Ending */

static gboolean shut_down(Instance *instance, GError **error)
{
    instance->is_open = FALSE;
    upload_cancel(instance);
    idle_stop(instance);
    keeper_stop(instance);
    lock_release(lock_take(&instance->saving));
    g_autoptr(Held) no_upload = lock_take(&instance->uploading);
    if (!instance->volume)
        instance->volume = volume_find(instance->folder, NULL);
    /* A process cannot finish dying on a frozen file system. */
    return (!instance->volume || volume_thaw(instance->volume, error)) && keeper_kill(instance, error);
}

typedef struct {
    const Instance *instance;
    int image;
} Detached;

/* Blocks. */
static gboolean note_changes(void *arg, GError **error)
{
    const Detached *disk = arg;
    const Instance *instance = disk->instance;
    const Stored__Snapshot *last = instance->paused ? instance->assignment->snapshot : NULL;
    changes_close(instance->node->host->tracker, instance->folder, disk->image, last ? last->ref : NULL);
    if (instance->disk_has_failed)
        changes_restart(instance->folder, disk->image, NULL);
    return TRUE;
}

/* Waits for the device to go, and notes what is known of the image. */
static gboolean detach(Instance *instance, GError **error)
{
    g_clear_pointer(&instance->volume, volume_free);
    auto_fd image = volume_open_image(instance->folder, error);
    return image >= 0 &&
           loop_offload(note_changes, &(Detached){ .instance = instance, .image = image }, error);
}

/* The same for a disk that is about to be removed, and need not be waited for. */
static void abandon(Instance *instance)
{
    const Tracker *tracker = instance->node->host->tracker;
    if (instance->volume && tracker)
        tracker_forget(tracker, volume_sequence(instance->volume));
    g_clear_pointer(&instance->volume, volume_free);
}

gboolean instance_shut_down(Instance *instance, GError **error)
{
    return shut_down(instance, error) && detach(instance, error);
}

/* An ephemeral runner's owner was promised that its disk goes with it. */
static gboolean is_ephemeral(const Instance *instance)
{
    return instance->assignment->spec && instance->assignment->spec->ephemeral;
}

/* Why the disk of a sandbox that has ended must be kept, or NULL. */
static const char *find_reason_to_keep(Instance *instance)
{
    if (is_ephemeral(instance) || (instance->fate == WORK_STORED && !instance->broken))
        return NULL;
    if (instance->broken)
        return "its file system is damaged";
    if (instance->fate == WORK_UNKNOWN)
        return "etcd does not know this instance of its runner";
    /* The snapshot of a hibernation counts as stored here, although no scheduler has committed it. */
    return !instance->paused && upload_is_needless(instance) ? NULL
                                                             : "its runner has gone back to a snapshot";
}

/* Leaves the disk as a cache, unless it is set aside, or is to go. After a failure the instance keeps its
 * epoch, so that a heartbeat has it ended again. */
static gboolean end(Instance *instance, gboolean keeps_cache, GError **error)
{
    instance->stale = TRUE;
    if (!shut_down(instance, error))
        return FALSE;
    const char *reason = find_reason_to_keep(instance);
    if (keeps_cache || reason)
        detach(instance, NULL);
    else
        abandon(instance);
    if (reason && volume_has_image(instance->folder) &&
        !set_aside_folder(instance->node, instance->folder, instance->assignment, reason, error))
        return FALSE;
    instance->ended_epoch = MAX(instance->ended_epoch, instance->assignment->epoch);
    assign(instance, instance->assignment, 0);
    /* If the old epoch stays in the file, the next agent is told that it is stale. */
    instance_save_quickly(instance, NULL);
    return TRUE;
}

static gboolean remove_instance(Instance *instance, GError **error)
{
    if (!loop_remove_tree(instance->folder, error))
        return FALSE;
    instance->removed = TRUE;
    g_hash_table_remove(instance->node->instances, instance->id);
    return TRUE;
}

gboolean instance_stop(Instance *instance, uint64_t epoch, gboolean remove_disk, GError **error)
{
    if (instance->assignment->epoch <= epoch)
        upload_cancel(instance); /* A hibernation keeps its turn while it uploads. */
    g_autoptr(Held) turn = lock_take(&instance->turn);
    if (instance->removed || instance->assignment->epoch > epoch)
        return TRUE;
    remove_disk |= is_ephemeral(instance);
    if (instance->assignment->epoch && !end(instance, !remove_disk, error))
        return FALSE;
    return (!remove_disk && volume_has_image(instance->folder)) || remove_instance(instance, error);
}

/* ---- Starting */

static gboolean prepare(Instance *instance, const Cluster__StartRunnerRequest *request, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Stored__Assignment assignment = *request->assignment;
    instance->cached_bytes = instance->cached_time_us = 0;
    instance->next_assignment = &assignment;
    gboolean ok = provision_all(instance, request, &assignment, arena, error);
    instance->next_assignment = NULL;
    if (ok)
        assign(instance, &assignment, assignment.epoch);
    return ok;
}

gboolean instance_start(Instance *instance, const Cluster__StartRunnerRequest *request, GError **error)
{
    uint64_t epoch = request->assignment->epoch;
    if (instance->assignment->epoch < epoch)
        upload_cancel(instance);
    g_autoptr(Held) turn = lock_take(&instance->turn);
    if (instance->removed || epoch < instance->assignment->epoch || epoch <= instance->ended_epoch)
        return fail(error, ERR_ABORTED, "epoch %" G_GUINT64_FORMAT " is over", epoch);
    if (epoch == instance->assignment->epoch)
        return TRUE;
    instance_note_abandoned(instance, request->abandoned_epoch);
    if ((instance->assignment->epoch && !end(instance, TRUE, error)) || !prepare(instance, request, error))
        return FALSE;
    if (!instance_save_quickly(instance, error) || !keeper_launch(instance, request->grant, error)) {
        instance->disk_has_failed = error_is(*error, ERR_DAMAGED);
        end(instance, TRUE, NULL);
        return FALSE;
    }
    failpoint("restore-launched");
    instance->stored_writes = *request->set_aside_disk ? UINT64_MAX : 0;
    keeper_start(instance, FALSE);
    idle_start(instance, FALSE);
    coro_spawn(tidy_after_start, g_rc_box_acquire(instance));
    return TRUE;
}

gboolean instance_prepare(Instance *instance, const Cluster__StartRunnerRequest *request, GError **error)
{
    g_autoptr(Held) turn = lock_take(&instance->turn);
    if (instance->removed || instance->assignment->epoch || request->assignment->epoch)
        return fail(error, ERR_ABORTED, "the runner has an instance here");
    return prepare(instance, request, error) && instance_save_quickly(instance, error);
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
    if (found && !found->epoch) {
        gboolean ok = shut_down(instance, error);
        abandon(instance);
        return ok;
    }
    if (!found)
        return instance_shut_down(instance, error) &&
               (!volume_has_image(instance->folder) ||
                set_aside_folder(node, instance->folder, &unknown,
                                 "the node's record of its runner is damaged", error)) &&
               remove_instance(instance, error);

    assign(instance, found, found->epoch);
    g_autoptr(GError) cause = NULL;
    if (!(instance->volume = volume_find(instance->folder, &cause))) {
        error_recode(&cause, ERR_DAMAGED); /* It is on a device, and cannot be mounted once more. */
        if (node->network)
            repair_if_damaged(instance, cause);
        return TRUE;
    }
    /* An upload that was cut short has left it frozen. */
    return (instance->paused || volume_thaw(instance->volume, error)) &&
           (!node->network || keeper_connect(instance, error));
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
