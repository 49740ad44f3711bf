#include "nodeagent/disk/spare.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/loop/coro.h"
#include "nodeagent/disk/blank.h"
#include "nodeagent/wire/launch.h"

struct Spare {
    const char *folder, *blanks_dir;
    const Tracker *tracker;
    Disk *disk;
    uint64_t size_bytes, wanted_bytes;
    gboolean is_busy;
};

Spare *spare_new(const char *folder, const char *blanks_dir, const Tracker *tracker)
{
    return g_memdup2(&(Spare){ .folder = folder, .blanks_dir = blanks_dir, .tracker = tracker },
                     sizeof(Spare));
}

Disk *spare_take(Spare *spare, uint64_t size_bytes, const char *folder)
{
    spare->wanted_bytes = size_bytes;
    if (spare->is_busy || !spare->disk || spare->size_bytes != size_bytes)
        return NULL;
    spare->is_busy = TRUE;
    g_autoptr(GError) ignored = NULL;
    gboolean has_moved = disk_move(spare->disk, folder, &ignored);
    spare->is_busy = FALSE;
    return has_moved ? g_steal_pointer(&spare->disk) : NULL;
}

/* Does what the overlays and the first command will do, so that the blocks which they read are in memory. */
static gboolean warm_up(void *disk, GError **error)
{
    static const char *const folders[] = { DISK_ROOT_WORK "/work", DISK_USR_WORK "/work" };
    static const char *const lookups[] = { DISK_ROOT_UPPER "/absent", DISK_USR_UPPER "/absent",
                                           DISK_WORKSPACE "/absent" };
    auto_fd mount = disk_mount(disk, error);
    for (size_t i = 0; mount >= 0 && i < G_N_ELEMENTS(lookups); i++)
        if (faccessat(mount, lookups[i], F_OK, 0) < 0 && errno != ENOENT)
            return fail_errno(error, "look for %s", lookups[i]);
    for (size_t i = 0; mount >= 0 && i < G_N_ELEMENTS(folders); i++)
        if (mkdirat(mount, folders[i], 0) < 0 || unlinkat(mount, folders[i], AT_REMOVEDIR) < 0)
            return fail_errno(error, "try %s", folders[i]);
    return mount >= 0;
}

/* It is flushed, so nothing can go wrong with it while it waits. */
static Disk *make(const Spare *spare, GError **error)
{
    Disk *disk = blank_make_disk(spare->blanks_dir, spare->size_bytes, spare->folder, error)
                     ? disk_attach(spare->folder, spare->tracker, error)
                     : NULL;
    if (disk && !(loop_offload(warm_up, disk, error) && disk_flush(disk, error)))
        g_clear_pointer(&disk, disk_free);
    return disk;
}

gboolean spare_refill(Spare *spare, GError **error)
{
    if (spare->is_busy || !spare->wanted_bytes || (spare->disk && spare->size_bytes == spare->wanted_bytes))
        return TRUE;
    spare->is_busy = TRUE;
    g_clear_pointer(&spare->disk, disk_free);
    spare->size_bytes = spare->wanted_bytes;
    spare->disk = make(spare, error);
    spare->is_busy = FALSE;
    return spare->disk || fail_in(error, "make a spare disk: ");
}
