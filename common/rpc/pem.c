#include "common/base/file.h"
#include "common/rpc/rpc.h"

static gboolean load_pem(const char **text, Arena *arena, const char *path, GError **error)
{
    if (!*path)
        return TRUE;
    g_autofree char *content = file_read_text(path, error);
    if (!content)
        return FALSE;
    *text = arena_strdup(arena, content);
    return strstr(content, "-----BEGIN ") || fail(error, ERR_INVALID, "%s is not a PEM file", path);
}

gboolean rpc_tls_load(RpcTls *tls, Arena *arena, const char *ca_file, const char *cert_file,
                      const char *key_file, GError **error)
{
    *tls = (RpcTls){ 0 };
    return load_pem(&tls->ca, arena, ca_file, error) && load_pem(&tls->cert, arena, cert_file, error) &&
           load_pem(&tls->key, arena, key_file, error);
}
