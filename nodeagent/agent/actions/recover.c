#include "nodeagent/agent/actions/recover.h"

#include "common/base/file.h"
#include "common/base/record_file.h"
#include "nodeagent/agent/actions/stop.h"
#include "nodeagent/agent/instance/instance_internal.h"
#include "nodeagent/agent/instance/launch.h"
#include "nodeagent/agent/node/set_aside.h"
#include "nodeagent/agent/running/idle.h"
#include "nodeagent/agent/running/supervisor.h"

static gboolean load(Node *node, char *id, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autofree char *path = g_build_filename(node->host->runners_dir, id, ASSIGNMENT_FILE, NULL);
    Stored__Assignment unknown = STORED__ASSIGNMENT__INIT;
    unknown.id = id;
    const Stored__Assignment *found = record_load(arena, &stored__assignment__descriptor, path, error);
    if (!found && !error_is(*error, ERR_NOT_FOUND) && !error_is(*error, ERR_DAMAGED))
        return FALSE;
    g_clear_error(error);

    g_autoptr(Instance) instance = instance_obtain(node, found ? found : &unknown);
    if (found && !found->epoch)
        return instance_clear_leftovers(instance, error);
    if (!found)
        return instance_shut_down(instance, error) &&
               (!disk_has_file(instance->folder) ||
                set_aside_folder(node, instance->folder, &unknown,
                                 "the node's record of its runner is damaged", error)) &&
               instance_remove(instance, error);

    instance->life = life_recover(found->epoch, found->paused_hibernation, found->failed_hibernation);
    instance_assign(instance, found);
    g_autoptr(GError) cause = NULL;
    if (!(instance->disk = disk_find(instance->folder, &cause))) {
        error_recode(&cause, ERR_DAMAGED); /* The disk is attached, but cannot be mounted again. */
        if (node->network)
            report_disk_error(instance, cause);
        return TRUE;
    }
    /* An upload that was cut short has left the disk frozen. */
    return (instance->life.state == LIFE_HIBERNATED || disk_thaw(instance->disk, error)) &&
           (!node->network || instance_connect(instance, error));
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

void instances_resume(Node *node)
{
    g_autoptr(GPtrArray) instances = instances_list(node);
    for (guint i = 0; i < instances->len; i++) {
        Instance *instance = instances->pdata[i];
        instance_apply_freeze(instance);
        if (life_apply(&instance->life, ON_CONFIRMED) == ACT_RUN) {
            supervisor_start(instance, TRUE);
            idle_start(instance, TRUE);
        }
    }
}
