#include "scheduler/etcd/watermark.h"

#include <inttypes.h>

#include "common/base/log.h"

gboolean watermark_note(Watermark *watermark, int64_t expected, int64_t revision, GError **error)
{
    if (revision >= expected) {
        if (watermark->is_behind && revision >= watermark->highest) {
            log_info("etcd has its data again");
            watermark->is_behind = FALSE;
        }
        watermark->highest = MAX(watermark->highest, revision);
        return TRUE;
    }
    g_autofree char *message = g_strdup_printf(
        "etcd is at revision %" PRId64 ", but this cluster has seen it at revision %" PRId64
        ", so etcd is empty or an older copy, and nothing is served. Start etcd on its own data "
        "folder. If this is a restore from a backup, set `hold_deletions: true` and restart "
        "the schedulers",
        revision, expected);
    if (!watermark->is_behind)
        log_error("%s", message);
    watermark->is_behind = TRUE;
    return fail(error, ERR_UNAVAILABLE, "%s", message);
}
