#include "scheduler/control/reconciler/start_settings.h"

#include "scheduler/core/release.h"
#include "scheduler/core/spec.h"
#include "scheduler/mailbox/mailbox.h"
#include "scheduler/state/catalog/images.h"
#include "scheduler/state/catalog/templates.h"
#include "scheduler/state/runners/snapshots.h"

/* A rollout changes the template before its last look at the placed runners, and this write compares the
 * template. So no runner misses the rollout. */
gboolean swap_follow_at_start(RunnerChange *change, GError **error)
{
    const Stored__Template *template =
        catalog_template_of(change->context, &change->runner, change->txn, change->arena, error);
    const Api__Template *last_access =
        template || *error ? NULL
                           : catalog_last_access_of(change->context, &change->runner, change->arena, error);
    if (last_access)
        spec_take_access(&change->runner, last_access, change->arena);
    release_follow_at_start(&change->runner, template, change->arena);
    return !*error;
}

gboolean rebase_at_start(RunnerChange *change, GError **error)
{
    Stored__Runner *runner = &change->runner;
    Stored__ImageRef *image = g_steal_pointer(&runner->next_image);
    g_autoptr(GError) ignored = NULL;
    const Stored__Snapshot *snapshot = image ? snapshot_keep(change, &ignored) : NULL;
    if (!snapshot)
        return TRUE;
    json_t *event = json_pack("{ss ss ss sI}", "event", "rebased", "from", image_name(runner->image), "to",
                              image->name, "snapshot", (json_int_t)snapshot->id);
    runner->image = image;
    runner->rebase_snapshot = snapshot->id;
    return log_write_system(change, event, error);
}
