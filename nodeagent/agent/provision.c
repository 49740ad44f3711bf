#include "nodeagent/agent/provision.h"

#include <fcntl.h>

#include "common/base/failpoint.h"
#include "common/base/file.h"
#include "nodeagent/agent/images.h"
#include "nodeagent/agent/room.h"
#include "nodeagent/host/blank.h"
#include "nodeagent/host/changes.h"
#include "nodeagent/host/code.h"
#include "nodeagent/host/image.h"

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
    return provision_open_vault(instance, key, &vault, error) &&
           code_fetch(instance->node->host->code_dir, &vault, bundle, error);
}

/* The folder of the image's own blank disks, or NULL if it has nothing for /workspace. */
static char *own_blanks(const Host *host, const Stored__Assignment *assignment)
{
    g_autofree char *folder = image_path(host->images_dir, assignment),
                    *own = g_build_filename(folder, IMAGE_BLANKS, NULL);
    return assignment->image && g_file_test(own, G_FILE_TEST_EXISTS) ? g_steal_pointer(&own) : NULL;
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
    return assignment->epoch && !request->snapshot && !own && !instance->volume && room_has_space(node, 0) &&
           (instance->volume =
                spare_take(node->spare, assignment->spec->resources->disk_bytes, instance->folder));
}

static gboolean prepare_disk(const Instance *instance, const Cluster__StartRunnerRequest *request,
                             const Vault *vault, GError **error)
{
    const Host *host = instance->node->host;
    const Stored__SnapshotRef *snapshot = request->snapshot;
    g_autoptr(Arena) arena = arena_new();
    auto_fd image =
        folder_make(instance->folder, 0700, error) ? volume_open_image(instance->folder, error) : -1;
    if (image < 0)
        return FALSE;
    gboolean is_clean = FALSE;
    changes_close(host->tracker, instance->folder, image, NULL);
    Likeness like = changes_recall(instance->folder, image, &is_clean, arena);
    uint64_t present = (uint64_t)volume_image_status(instance->folder).st_blocks * S_BLKSIZE;
    g_auto(Room) room = { instance->node };
    if (!room_reserve(&room, snapshot ? snapshot->data_bytes - MIN(snapshot->data_bytes, present) : 0, error))
        return FALSE;
    if (is_clean && snapshot_is(like.base, snapshot))
        return TRUE;

    if (like.base)
        changes_restart(instance->folder, image, NULL);
    if (!snapshot)
        return make_disk(host, request->assignment, image, error);
    fcntl(image, F_SETFL, O_DIRECT); /* The loop device would not use the page cache either. */
    if (!snapshot_restore(vault, snapshot, image, like, error))
        return fail_in(error, "restore the disk: ");
    failpoint("restore-done");
    changes_restart(instance->folder, image, snapshot);
    return TRUE;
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
