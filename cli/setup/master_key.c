#include "cli/setup/master_key.h"

#include "cli/setup/keys.h"
#include "cli/shell/client.h"
#include "cli/shell/output.h"
#include "common/crypto/keyring.h"

static const char *file_of(const Cli *cli)
{
    return *cli_option(cli, "file") ? cli_option(cli, "file") : SYSTEM_CONFIG_DIR "/" MASTER_KEY;
}

gboolean master_key_add(Cli *cli, GError **error)
{
    g_auto(Keyring) ring = { 0 };
    if (!keyring_load(&ring, file_of(cli), error))
        return FALSE;
    if (ring.count == LIMIT_KEYRING_KEYS)
        return fail(error, ERR_EXHAUSTED, "%s has its limit of %d keys; run `torpor key prune` first",
                    file_of(cli), LIMIT_KEYRING_KEYS);
    key_generate(&ring.keys[ring.count++]);
    if (!keyring_save(&ring, file_of(cli), error))
        return FALSE;
    const char *id = keyring_newest(&ring)->id;
    output_result(cli, json_pack("{ss}", "key_id", id),
                  arena_printf(cli->arena,
                               "Key %s is now the last in %s.\nBack the file up, and copy it to every other "
                               "scheduler. Then: torpor key rotate",
                               id, file_of(cli)));
    return TRUE;
}

static const Api__RotateMasterKeyResponse *rotate(Cli *cli, GError **error)
{
    Api__RotateMasterKeyRequest request = API__ROTATE_MASTER_KEY_REQUEST__INIT;
    progress_begin("Rotating the master key");
    return client_call(cli, "RotateMasterKey", &request, error);
}

gboolean master_key_rotate(Cli *cli, GError **error)
{
    const Api__RotateMasterKeyResponse *done = rotate(cli, error);
    if (!done)
        return FALSE;
    output_result(cli, json_pack("{ss si}", "key_id", done->key_id, "rewrapped", done->rewrapped),
                  arena_printf(cli->arena,
                               done->rewrapped
                                   ? "All is under master key %s now. Back etcd up. Then: torpor key prune"
                                   : "All was under master key %s already. For a new one: torpor key add",
                               done->key_id));
    return TRUE;
}

/* This runs a rotation first, because only a completed rotation proves that the older keys are not needed. */
gboolean master_key_prune(Cli *cli, GError **error)
{
    g_auto(Keyring) ring = { 0 };
    const Api__RotateMasterKeyResponse *done =
        keyring_load(&ring, file_of(cli), error) ? rotate(cli, error) : NULL;
    if (!done)
        return FALSE;
    size_t older = 0;
    while (older < ring.count && !g_str_equal(ring.keys[older].id, done->key_id))
        older++;
    if (older == ring.count)
        return fail(error, ERR_PRECONDITION, "%s lacks this cluster's master key, %s, and is left as it is",
                    file_of(cli), done->key_id);
    ring.count -= older;
    memmove(ring.keys, ring.keys + older, ring.count * sizeof(Key));
    if (older && !keyring_save(&ring, file_of(cli), error))
        return FALSE;
    output_result(cli, json_pack("{ss si}", "key_id", done->key_id, "dropped", (int)older),
                  arena_printf(cli->arena, "%s has no key older than %s.", file_of(cli), done->key_id));
    return TRUE;
}
