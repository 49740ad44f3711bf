#include "cli/setup/keys.h"

#include "cli/setup/files.h"
#include "cli/shell/client.h"
#include "common/base/file.h"
#include "common/config/yaml.h"
#include "common/crypto/pki.h"

#define TOKEN_BYTES 32

gboolean keys_make(const char *folder, const char *master_key_file, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const char *master = arena_printf(arena, "%s/" MASTER_KEY, folder);
    return path_exists(master) ||
           (folder_make(arena_printf(arena, "%s/" KEYS_DIR, folder), 0700, error) &&
            pki_make_authority(arena_printf(arena, "%s/" CLUSTER_CA, folder), "Torpor", error) &&
            pki_make_authority(arena_printf(arena, "%s/" ETCD_CA, folder), "Torpor etcd", error) &&
            write_text(arena_printf(arena, "%s/" ADMIN_TOKEN, folder), random_hex(TOKEN_BYTES), error) &&
            (master_key_file ? copy_file(master_key_file, master, error)
                             : write_text(master, random_hex(KEY_BYTES), error)));
}

Config__Tls *keys_issue(const char *authority, const char *folder, const char *name, const char *alt_names,
                        Arena *arena, GError **error)
{
    const char *identity = arena_printf(arena, "%s/%s", folder, name);
    Config__Tls *tls = message_new(arena, &config__tls__descriptor);
    tls->ca_file = arena_printf(arena, "%s.crt", authority);
    tls->cert_file = arena_printf(arena, "%s.crt", identity);
    tls->key_file = arena_printf(arena, "%s.key", identity);
    return pki_issue(authority, identity, name, arena_printf(arena, "DNS:%s,%s", name, alt_names), error)
               ? tls
               : NULL;
}

gboolean keys_write_client(const char *folder, char **endpoints, size_t count, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const char *path = arena_printf(arena, "%s/" CLIENT_CONFIG_FILE, folder);
    g_autofree char *token = file_read_text(arena_printf(arena, "%s/" ADMIN_TOKEN, folder), error);
    Config__Client config = CONFIG__CLIENT__INIT;
    config.endpoints = endpoints;
    config.n_endpoints = count;
    config.ca_file = arena_printf(arena, "%s/" CLIENT_CA, folder);
    config.token = token;
    return token && copy_file(arena_printf(arena, "%s/" CLUSTER_CA ".crt", folder), config.ca_file, error) &&
           (path_exists(path) || write_text(path, yaml_format(&config), error));
}
