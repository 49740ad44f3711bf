/* Pages of lists. A page token is the end of the last key. Whatever it holds, the range stays inside the
 * folder. A bound token may not see the record under that key, so its page tokens are encrypted. */
#include "scheduler/server/calls/api.h"
#include "scheduler/state/encryption/vaults.h"

#define USUAL_PAGE_SIZE 100
#define LIMIT_PAGE_SIZE 1000
#define LIMIT_TOKEN_BYTES 256
#define SEAL_CONTEXT "page token"

uint32_t api_page_size(uint32_t requested)
{
    return requested ? MIN(requested, LIMIT_PAGE_SIZE) : USUAL_PAGE_SIZE;
}

/* `vault` is NULL unless the page token is to be encrypted. */
static char *write_token(const Vault *vault, const char *key_end, Arena *arena)
{
    if (!vault)
        return (char *)key_end;
    g_autoptr(GBytes) sealed =
        key_seal(&vault->key, binary_from_string(SEAL_CONTEXT), binary_from_string(key_end));
    return arena_take(arena, g_base64_encode(g_bytes_get_data(sealed, NULL), g_bytes_get_size(sealed)));
}

/* Returns NULL for a page token that no list has returned. `vault` is NULL unless it is encrypted. */
static const char *read_token(const Vault *vault, const char *token, Arena *arena)
{
    if (strlen(token) > LIMIT_TOKEN_BYTES)
        return NULL;
    if (!vault || !*token || g_str_equal(token, TOKEN_AFTER_BUILT_IN))
        return token;
    gsize size = 0;
    g_autofree guchar *sealed = g_base64_decode(token, &size);
    g_autoptr(GError) ignored = NULL;
    g_autoptr(GBytes) plain =
        key_open(&vault->key, binary_from_string(SEAL_CONTEXT), (Binary){ size, sealed }, &ignored);
    return plain ? arena_take(arena, g_strndup(g_bytes_get_data(plain, NULL), g_bytes_get_size(plain)))
                 : NULL;
}

gboolean api_list_folder(RpcCall *call, const SchedulerContext *context, const char *folder,
                         const MessageType *type, uint32_t page_size, const char *token, Listing *listing,
                         GError **error)
{
    Arena *arena = rpc_arena(call);
    const Vault *vault =
        rights_are_bound(api_token(call)) ? vaults_get(context->vaults, rpc_caller(call), error) : NULL;
    if (*error)
        return FALSE;
    const char *key_end = read_token(vault, token, arena);
    if (!key_end)
        return fail(error, ERR_INVALID, "the page token is not one that a list returned");
    EtcdRange range = { .from = etcd_key_after(arena, arena_printf(arena, "%s%s", folder, key_end)),
                        .to = etcd_prefix_end(arena, folder),
                        .limit = api_page_size(page_size) };
    EtcdPage page;
    if (!etcd_read(context->etcd, &range, 1, arena, &page, error))
        return FALSE;

    *listing =
        (Listing){ .records = arena_array(arena, void *, page.count), .n_records = 0, .next_token = "" };
    for (size_t bytes = 0; listing->n_records < page.count && bytes < LIMIT_PAGE_BYTES;) {
        const EtcdPair *pair = &page.pairs[listing->n_records];
        if (!(listing->records[listing->n_records++] = etcd_decode(pair, type, arena, error)))
            return FALSE;
        bytes += pair->value.len;
    }
    if (listing->n_records && (page.more || listing->n_records < page.count))
        listing->next_token =
            write_token(vault, page.pairs[listing->n_records - 1].key + strlen(folder), arena);
    return TRUE;
}

gboolean api_list(RpcCall *call, const SchedulerContext *context, const char *prefix, const MessageType *type,
                  uint32_t page_size, const char *token, Listing *listing, GError **error)
{
    const char *folder = key_named(rpc_arena(call), prefix, rpc_caller(call), "");
    return api_list_folder(call, context, folder, type, page_size, token, listing, error);
}
