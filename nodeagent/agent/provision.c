#include "nodeagent/agent/provision.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/base/failpoint.h"
#include "common/base/file.h"
#include "nodeagent/agent/images.h"
#include "nodeagent/agent/room.h"
#include "nodeagent/agent/set_aside.h"
#include "nodeagent/host/blank.h"
#include "nodeagent/host/changes.h"
#include "nodeagent/host/code.h"
#include "nodeagent/host/image.h"
#include "nodeagent/host/pooled.h"
#include "snapshot/image.h"

gboolean provision_open_vault(const Instance *instance, const Cluster__DataKey *key, Vault *vault,
                              GError **error)
{
    vault->store = instance->node->store;
    vault->tenant = g_intern_string(instance->assignment->tenant);
    return (key && key_init(&vault->key, key->secret)) ||
           fail(error, ERR_INVALID, "the request has no data key");
}

gboolean provision_code(Instance *instance, const Cluster__DataKey *key, const char *bundle, GError **error)
{
    g_auto(Vault) vault = { 0 };
    if (!code_is_bundle(bundle))
        return fail(error, ERR_INVALID, "the name of the bundle is malformed");
    g_free(instance->swap.staged);
    instance->swap.staged = g_strdup(bundle);
    cache_await_renames(&instance->node->code);
    return provision_open_vault(instance, key, &vault, error) &&
           code_fetch(instance->node->host->code_dir, &vault, bundle, error);
}

/* The folder of the image's own blank disks, or NULL if it has nothing for /workspace. */
static char *own_blanks(const Host *host, const Stored__Assignment *assignment)
{
    g_autofree char *folder = image_path(host->images_dir, assignment),
                    *own = g_build_filename(folder, IMAGE_BLANKS, NULL);
    return assignment->image && pooled_exists(own) ? g_steal_pointer(&own) : NULL;
}

static gboolean make_disk(const Host *host, const Stored__Assignment *assignment, int image, GError **error)
{
    g_autofree char *own = own_blanks(host, assignment);
    return blank_copy(own ? own : host->blanks_dir, assignment->spec->resources->disk_bytes, image, error) ||
           (own && fail_in(error, "put the image's /workspace on the disk: "));
}

/* Only for a start, since a cache is on no device. A node that is short of space makes room, or refuses. */
static gboolean take_spare(Instance *instance, const Cluster__StartRunnerRequest *request)
{
    const Node *node = instance->node;
    const Stored__Assignment *assignment = request->assignment;
    g_autofree char *own = own_blanks(node->host, assignment);
    return assignment->epoch && !request->snapshot && !*request->set_aside_disk && !own &&
           !instance->volume && room_has_space(node, 0) &&
           (instance->volume =
                spare_take(node->spare, assignment->spec->resources->disk_bytes, instance->folder));
}

/* The image in a runner's folder, while it is on no device. */
typedef struct {
    const Instance *instance;
    int image;
    Arena *arena;
    Likeness like;
    gboolean is_clean;
    uint64_t present_bytes;
    const Stored__SnapshotRef *new_base;
} Cached;

static gboolean recall_changes(void *arg, GError **error)
{
    Cached *cached = arg;
    const char *folder = cached->instance->folder;
    changes_close(cached->instance->node->host->tracker, folder, cached->image, NULL);
    cached->like = changes_recall(folder, cached->image, &cached->is_clean, cached->arena);
    cached->present_bytes = (uint64_t)volume_image_status(folder).st_blocks * S_BLKSIZE;
    return TRUE;
}

static gboolean restart_changes(void *arg, GError **error)
{
    const Cached *cached = arg;
    changes_restart(cached->instance->folder, cached->image, cached->new_base);
    return TRUE;
}

static gboolean copy_image(void *arg, GError **error)
{
    const int *fds = arg;
    uint64_t size_bytes = 0;
    g_autofree ChunkSet *data = image_find_data(fds[0], NULL, &size_bytes, error);
    if (data && (ftruncate(fds[1], 0) < 0 || ftruncate(fds[1], (off_t)size_bytes) < 0))
        return fail_errno(error, "resize the disk image");
    return data && image_copy(fds[0], fds[1], data, error);
}

/* The repair may drop what is damaged, so it works on the copy. */
static gboolean copy_set_aside_disk(const Instance *instance, const char *name, int *image, GError **error)
{
    g_autofree char *folder = set_aside_find(instance->node, name, error);
    auto_fd original = folder ? volume_open_image(folder, error) : -1;
    g_auto(Room) room = { .node = instance->node };
    if (original < 0 ||
        !room_reserve(&room, (uint64_t)volume_image_status(folder).st_blocks * S_BLKSIZE, error) ||
        !loop_offload(copy_image, (int[]){ original, *image }, error))
        return FALSE;
    fd_clear(image);
    if (!volume_repair(instance->folder, TRUE, error))
        error_recode(error, ERR_DAMAGED);
    return !*error || fail_in(error, "repair the copy of the disk: ");
}

static gboolean prepare_disk(Instance *instance, const Cluster__StartRunnerRequest *request,
                             const Vault *vault, GError **error)
{
    const Stored__SnapshotRef *snapshot = request->snapshot;
    g_autoptr(Arena) arena = arena_new();
    /* The record comes before the image, since the next agent sets aside an image that has none. */
    gboolean has_folder =
        pooled_exists(instance->folder) ||
        (pooled_folder_make(instance->folder, 0700, error) && instance_save_quickly(instance, error));
    auto_fd image = has_folder ? volume_open_image(instance->folder, error) : -1;
    if (image < 0)
        return FALSE;
    Cached cached = { .instance = instance, .image = image, .arena = arena };
    loop_offload(recall_changes, &cached, NULL);
    g_auto(Room) room = { .node = instance->node };
    if (!room_reserve(&room,
                      snapshot ? snapshot->data_bytes - MIN(snapshot->data_bytes, cached.present_bytes) : 0,
                      error))
        return FALSE;
    if (cached.is_clean && snapshot_is(cached.like.base, snapshot))
        return TRUE;

    if (cached.like.base)
        loop_offload(restart_changes, &cached, NULL);
    if (*request->set_aside_disk)
        return copy_set_aside_disk(instance, request->set_aside_disk, &image, error);
    if (!snapshot)
        return make_disk(instance->node->host, request->assignment, image, error);
    fcntl(image, F_SETFL, O_DIRECT); /* The loop device would not use the page cache either. */
    if (!snapshot_restore(vault, snapshot, image, cached.like, error))
        return fail_in(error, "restore the disk: ");
    failpoint("restore-done");
    cached.new_base = snapshot;
    return loop_offload(restart_changes, &cached, error);
}

gboolean provision_all(Instance *instance, const Cluster__StartRunnerRequest *request,
                       Stored__Assignment *assignment, Arena *arena, GError **error)
{
    g_auto(Vault) vault = { 0 };
    return provision_open_vault(instance, request->key, &vault, error) &&
           (!*assignment->bundle || provision_code(instance, request->key, assignment->bundle, error)) &&
           (!assignment->image || images_fetch(instance->node, &vault, assignment, arena, error)) &&
           (take_spare(instance, request) || prepare_disk(instance, request, &vault, error));
}
