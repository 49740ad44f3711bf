#include "scheduler/state/encryption/own_keys.h"

#include "scheduler/state/encryption/vaults.h"

gboolean own_key_issue(RunnerChange *change, GError **error)
{
    Stored__Runner *runner = &change->runner;
    const Vault *vault = vaults_get(change->context->vaults, runner->tenant, error);
    if (!vault)
        return FALSE;
    runner->key_id = (char *)vault->key.id;
    if (runner->spec->ephemeral) {
        g_auto(Key) key;
        key_generate(&key);
        g_autoptr(GBytes) sealed =
            key_seal(&vault->key, binary_from_string(runner->id), (Binary){ KEY_BYTES, key.secret });
        runner->sealed_key = binary_keep(change->arena, sealed);
    }
    return TRUE;
}

/* Its objects name the tenant's key, by which the garbage collector knows them for this cluster's. */
gboolean own_key_open(const SchedulerContext *context, const Stored__Runner *runner, Vault *vault,
                      GError **error)
{
    const Vault *tenants = vaults_get(context->vaults, runner->tenant, error);
    if (tenants)
        *vault = *tenants;
    if (!tenants || !runner->sealed_key.len)
        return tenants != NULL;
    g_autoptr(GBytes) secret =
        key_open(&tenants->key, binary_from_string(runner->id), runner->sealed_key, error);
    if (!secret || g_bytes_get_size(secret) != KEY_BYTES)
        return secret && fail(error, ERR_DAMAGED, "the key of runner \"%s\" is damaged", runner->name);
    memcpy(vault->key.secret, g_bytes_get_data(secret, NULL), KEY_BYTES);
    return TRUE;
}
