#include "nodeagent/agent/instance/launch.h"

#include "nodeagent/agent/instance/instance_internal.h"
#include "nodeagent/host/code.h"

gboolean instance_attach_disk(Instance *instance, GError **error)
{
    if (!instance->disk)
        instance->disk = disk_attach(instance->folder, instance->node->host->tracker, error);
    report_disk_error(instance, *error);
    return instance->disk != NULL;
}

gboolean instance_kill(const Instance *instance, GError **error)
{
    const Node *node = instance->node;
    if (!sandbox_kill(instance->sandbox, error))
        return FALSE;
    if (node->network) {
        network_detach(node->network, instance->sandbox, instance->id);
        writers_forget(node->writers, instance->kernel_id);
    }
    return sandbox_remove(instance->sandbox, error);
}

gboolean instance_connect(Instance *instance, GError **error)
{
    const Node *node = instance->node;
    instance->kernel_id = sandbox_kernel_id(instance->sandbox);
    instance->uploads.stored_writes = UINT64_MAX;
    return (!instance->kernel_id || writers_watch(node->writers, instance->kernel_id, error)) &&
           network_attach(node->network, instance->sandbox, instance->assignment, instance->folder,
                          disk_slot(instance->disk), error);
}

gboolean instance_launch(Instance *instance, const Cluster__Grant *grant, GError **error)
{
    if (!sandbox_launch(instance->sandbox, instance->assignment, instance->folder, &instance->disk, error))
        return FALSE;
    instance->launched_at = g_get_monotonic_time();
    g_free(instance->swap.mounted);
    instance->swap.mounted = g_strdup(instance->assignment->bundle);
    if (life_freeze_reasons(&instance->life, node_freezes(instance->node)))
        instance_apply_freeze(instance);
    if (!instance_connect(instance, error))
        return FALSE;
    if (grant)
        return network_grant(instance->node->network, instance->id, grant, error);
    g_autoptr(GError) ignored = NULL;
    /* A grant that cannot be fetched now is fetched later. */
    network_grant(instance->node->network, instance->id, NULL, &ignored);
    return TRUE;
}

gboolean instance_fetch_code(Instance *instance, const Cluster__DataKey *key, const char *bundle,
                             GError **error)
{
    g_auto(Vault) vault = { 0 };
    if (!code_is_bundle(bundle))
        return fail(error, ERR_INVALID, "the name of the bundle is malformed");
    g_free(instance->swap.staged);
    instance->swap.staged = g_strdup(bundle);
    cache_await_renames(&instance->node->code);
    return instance_open_vault(instance, key, &vault, error) &&
           code_fetch(instance->node->host->code_dir, &vault, bundle, error);
}
