#include "nodeagent/host/spare.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/loop/coro.h"
#include "nodeagent/host/blank.h"
#include "nodeagent/wire/launch.h"

struct Spare {
    const Host *host;
    Volume *volume;
    uint64_t size_bytes, wanted_bytes;
    gboolean is_busy;
};

Spare *spare_new(const Host *host)
{
    return g_memdup2(&(Spare){ host }, sizeof(Spare));
}

Volume *spare_take(Spare *spare, uint64_t size_bytes, const char *folder)
{
    spare->wanted_bytes = size_bytes;
    if (spare->is_busy || !spare->volume || spare->size_bytes != size_bytes)
        return NULL;
    spare->is_busy = TRUE;
    gboolean has_moved = volume_move(spare->volume, folder, NULL);
    spare->is_busy = FALSE;
    return has_moved ? g_steal_pointer(&spare->volume) : NULL;
}

/* Does what the overlays and the first command will do, so that the blocks which they read are in memory. */
static gboolean warm_up(void *volume, GError **error)
{
    static const char *const folders[] = { VOLUME_ROOT_WORK "/work", VOLUME_USR_WORK "/work" };
    static const char *const lookups[] = { VOLUME_ROOT_UPPER "/absent", VOLUME_USR_UPPER "/absent",
                                           VOLUME_WORKSPACE "/absent" };
    auto_fd mount = volume_mount(volume, error);
    for (size_t i = 0; mount >= 0 && i < G_N_ELEMENTS(lookups); i++)
        if (faccessat(mount, lookups[i], F_OK, 0) < 0 && errno != ENOENT)
            return fail_errno(error, "look for %s", lookups[i]);
    for (size_t i = 0; mount >= 0 && i < G_N_ELEMENTS(folders); i++)
        if (mkdirat(mount, folders[i], 0) < 0 || unlinkat(mount, folders[i], AT_REMOVEDIR) < 0)
            return fail_errno(error, "try %s", folders[i]);
    return mount >= 0;
}

/* It is flushed, so nothing can go wrong with it while it waits. */
static Volume *make(const Host *host, uint64_t size_bytes, GError **error)
{
    Volume *volume = blank_make_disk(host->blanks_dir, size_bytes, host->spare_dir, error)
                         ? volume_attach(host->spare_dir, host->tracker, error)
                         : NULL;
    if (volume && !(loop_offload(warm_up, volume, error) && volume_flush(volume, error)))
        g_clear_pointer(&volume, volume_free);
    return volume;
}

gboolean spare_refill(Spare *spare, GError **error)
{
    if (spare->is_busy || !spare->wanted_bytes || (spare->volume && spare->size_bytes == spare->wanted_bytes))
        return TRUE;
    spare->is_busy = TRUE;
    g_clear_pointer(&spare->volume, volume_free);
    spare->size_bytes = spare->wanted_bytes;
    spare->volume = make(spare->host, spare->size_bytes, error);
    spare->is_busy = FALSE;
    return spare->volume || fail_in(error, "make a spare disk: ");
}
