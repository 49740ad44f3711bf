#include "scheduler/server/api.h"

#include "common/base/text.h"

#define USUAL_PAGE_SIZE 100
#define LIMIT_PAGE_SIZE 1000
#define LIMIT_TOKEN_BYTES 256

Entry *api_open_entry(RpcCall *call, Region *region, const char *name, GError **error)
{
    api_note_name(call, name);
    return name_check("runner", name, error) ? entry_open(region, rpc_caller(call), name) : NULL;
}

uint32_t api_page_size(uint32_t requested)
{
    return requested ? MIN(requested, LIMIT_PAGE_SIZE) : USUAL_PAGE_SIZE;
}

/* A token is the end of the last key. Whatever it holds, the range stays inside the folder. */
gboolean api_list_folder(RpcCall *call, const Region *region, const char *folder, const MessageType *type,
                         uint32_t page_size, const char *token, Listing *listing, GError **error)
{
    if (strlen(token) > LIMIT_TOKEN_BYTES)
        return fail(error, ERR_INVALID, "the page token is not one that a list returned");
    Arena *arena = rpc_arena(call);
    EtcdRange range = { etcd_key_after(arena, arena_printf(arena, "%s%s", folder, token)),
                        etcd_prefix_end(arena, folder), api_page_size(page_size) };
    EtcdPage page;
    if (!etcd_read(region->etcd, &range, 1, arena, &page, error))
        return FALSE;

    *listing = (Listing){ arena_array(arena, void *, page.count), 0, "" };
    for (size_t bytes = 0; listing->n_records < page.count && bytes < LIMIT_PAGE_BYTES;) {
        const EtcdPair *pair = &page.pairs[listing->n_records];
        if (!(listing->records[listing->n_records++] = etcd_decode(pair, type, arena, error)))
            return FALSE;
        bytes += pair->value.len;
    }
    if (listing->n_records && (page.more || listing->n_records < page.count))
        listing->next_token = (char *)page.pairs[listing->n_records - 1].key + strlen(folder);
    return TRUE;
}

gboolean api_list(RpcCall *call, const Region *region, const char *prefix, const MessageType *type,
                  uint32_t page_size, const char *token, Listing *listing, GError **error)
{
    const char *folder = key_named(rpc_arena(call), prefix, rpc_caller(call), "");
    return api_list_folder(call, region, folder, type, page_size, token, listing, error);
}
