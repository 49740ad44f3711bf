#include "nodeagent/agent/actions/provision.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/base/failpoint.h"
#include "common/base/file.h"
#include "nodeagent/agent/actions/images.h"
#include "nodeagent/agent/instance/instance_internal.h"
#include "nodeagent/agent/instance/launch.h"
#include "nodeagent/agent/node/disk_space.h"
#include "nodeagent/agent/node/set_aside.h"
#include "nodeagent/agent/space/eviction.h"
#include "nodeagent/disk/blank.h"
#include "nodeagent/disk/changes.h"
#include "nodeagent/host/code.h"
#include "nodeagent/host/image.h"
#include "nodeagent/host/pooled.h"
#include "snapshot/disk_file.h"

/* The folder of the image's own blank disks, or NULL if it has nothing for /workspace. */
static char *own_blanks(const Host *host, const Stored__Assignment *assignment)
{
    g_autofree char *folder = image_path(host->images_dir, assignment),
                    *own = g_build_filename(folder, IMAGE_BLANKS, NULL);
    return assignment->image && pooled_exists(own) ? g_steal_pointer(&own) : NULL;
}

static gboolean make_disk(const Host *host, const Stored__Assignment *assignment, int disk_file,
                          GError **error)
{
    g_autofree char *own = own_blanks(host, assignment);
    return blank_copy(own ? own : host->blanks_dir, assignment->spec->resources->disk_bytes, disk_file,
                      error) ||
           (own && fail_in(error, "put the image's /workspace on the disk: "));
}

/* Only a start takes the spare disk, since a cache is not attached. A node that is short of space leaves the
 * spare alone, so that prepare_disk() makes room or refuses. */
static gboolean take_spare(Instance *instance, const Cluster__StartRunnerRequest *request)
{
    const Node *node = instance->node;
    const Stored__Assignment *assignment = request->assignment;
    g_autofree char *own = own_blanks(node->host, assignment);
    return assignment->epoch && !request->snapshot && !*request->set_aside_disk && !own && !instance->disk &&
           disk_space_fits(node, 0) &&
           (instance->disk =
                spare_take(node->spare, assignment->spec->resources->disk_bytes, instance->folder));
}

/* The disk file in a runner's folder, while it is on no device. */
typedef struct {
    const Instance *instance;
    int disk_file;
    Arena *arena;
    DiskBaseline like;
    gboolean is_clean;
    uint64_t present_bytes;
    const Stored__SnapshotRef *new_base;
} Cached;

static gboolean recall_changes(void *arg, GError **error)
{
    Cached *cached = arg;
    const char *folder = cached->instance->folder;
    changes_close(cached->instance->node->host->tracker, folder, cached->disk_file, NULL);
    cached->like = changes_recall(folder, cached->disk_file, &cached->is_clean, cached->arena);
    cached->present_bytes = (uint64_t)disk_file_status(folder).st_blocks * S_BLKSIZE;
    return TRUE;
}

static gboolean restart_changes(void *arg, GError **error)
{
    const Cached *cached = arg;
    changes_restart(cached->instance->folder, cached->disk_file, cached->new_base);
    return TRUE;
}

static gboolean copy_disk_file(void *arg, GError **error)
{
    const int *fds = arg;
    uint64_t size_bytes = 0;
    g_autofree ChunkSet *data = disk_file_find_data(fds[0], NULL, &size_bytes, error);
    if (data && (ftruncate(fds[1], 0) < 0 || ftruncate(fds[1], (off_t)size_bytes) < 0))
        return fail_errno(error, "resize the disk image");
    return data && disk_file_copy(fds[0], fds[1], data, error);
}

/* The repair may drop what is damaged, so it works on the copy. */
static gboolean copy_set_aside_disk(const Instance *instance, const char *name, int *disk_file,
                                    GError **error)
{
    g_autofree char *folder = set_aside_find(instance->node, name, error);
    auto_fd original = folder ? disk_open_file(folder, error) : -1;
    g_auto(Reservation) reservation = { .node = instance->node };
    if (original < 0 ||
        !reservation_make(&reservation, (uint64_t)disk_file_status(folder).st_blocks * S_BLKSIZE, error) ||
        !loop_offload(copy_disk_file, (int[]){ original, *disk_file }, error))
        return FALSE;
    fd_clear(disk_file);
    if (!disk_repair(instance->folder, TRUE, error))
        error_recode(error, ERR_DAMAGED);
    return !*error || fail_in(error, "repair the copy of the disk: ");
}

static gboolean prepare_disk(Instance *instance, const Cluster__StartRunnerRequest *request,
                             const Vault *vault, GError **error)
{
    const Stored__SnapshotRef *snapshot = request->snapshot;
    g_autoptr(Arena) arena = arena_new();
    /* The record comes before the disk file, since the next agent sets aside a disk file that has none. */
    gboolean has_folder =
        pooled_exists(instance->folder) ||
        (pooled_folder_make(instance->folder, 0700, error) && instance_save_quickly(instance, error));
    auto_fd disk_file = has_folder ? disk_open_file(instance->folder, error) : -1;
    if (disk_file < 0)
        return FALSE;
    Cached cached = { .instance = instance, .disk_file = disk_file, .arena = arena };
    g_autoptr(GError) ignored = NULL;
    loop_offload(recall_changes, &cached, &ignored);
    g_auto(Reservation) reservation = { .node = instance->node };
    if (!reservation_make(
            &reservation,
            snapshot ? snapshot->data_bytes - MIN(snapshot->data_bytes, cached.present_bytes) : 0, error))
        return FALSE;
    if (cached.is_clean && snapshot_is(cached.like.base, snapshot))
        return TRUE;

    if (cached.like.base)
        loop_offload(restart_changes, &cached, &ignored);
    if (*request->set_aside_disk)
        return copy_set_aside_disk(instance, request->set_aside_disk, &disk_file, error);
    if (!snapshot)
        return make_disk(instance->node->host, request->assignment, disk_file, error);
    fcntl(disk_file, F_SETFL, O_DIRECT); /* The loop device would not use the page cache either. */
    if (!snapshot_restore(vault, snapshot, disk_file, cached.like, error))
        return fail_in(error, "restore the disk: ");
    failpoint("restore-done");
    cached.new_base = snapshot;
    return loop_offload(restart_changes, &cached, error);
}

gboolean provision_all(Instance *instance, const Cluster__StartRunnerRequest *request,
                       Stored__Assignment *assignment, Arena *arena, GError **error)
{
    g_auto(Vault) vault = { 0 };
    return instance_open_vault(instance, request->key, &vault, error) &&
           (!*assignment->bundle || instance_fetch_code(instance, request->key, assignment->bundle, error)) &&
           (!assignment->image || images_fetch(instance->node, &vault, assignment, arena, error)) &&
           (take_spare(instance, request) || prepare_disk(instance, request, &vault, error));
}
