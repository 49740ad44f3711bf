/* The RPCs that push and list versions of code. */
#include "common/base/text.h"
#include "common/bundle/bundle.h"
#include "proto/limits.h"
#include "scheduler/server/calls/api.h"
#include "scheduler/state/catalog/codes.h"
#include "scheduler/state/tenants/counters.h"

typedef struct {
    Binary archive;
    char *digest;
} Inspection;

static gboolean inspect(void *arg, GError **error)
{
    Inspection *inspection = arg;
    inspection->digest = digest_hex(inspection->archive);
    return bundle_check(inspection->archive, error);
}

static gboolean receive_archive(RpcCall *call, const Api__PushCodeRequest *first, GByteArray *archive,
                                GError **error)
{
    for (;; first = NULL) {
        g_autoptr(Arena) arena = arena_new();
        const Api__PushCodeRequest *part = first ? first : api_receive_promptly(call, arena, error);
        if (!part)
            return !*error;
        if (archive->len + part->data.len > LIMIT_BUNDLE_BYTES)
            return fail(error, ERR_INVALID, "the bundle is larger than the limit of 256 MiB");
        g_byte_array_append(archive, part->data.data, part->data.len);
    }
}

API_HANDLER(api_push_code)
{
    g_auto(TransferSlot) slot = { 0 };
    g_autoptr(GByteArray) archive = g_byte_array_new();
    const Api__PushCodeRequest *first = api_call_context(call)->request;
    const char *name = first->name;
    api_note_target(call, name, "");
    if (!name_check("code", name, error) ||
        !transfer_slot_take(&slot, context, rpc_caller(call), TRANSFER_PUSH, error) ||
        !receive_archive(call, first, archive, error))
        return FALSE;
    Inspection inspection = { .archive = { archive->len, archive->data } };
    gboolean sound = loop_offload(inspect, &inspection, error);
    g_autofree char *digest = inspection.digest;
    const Api__Code *code =
        sound ? code_push(context, rpc_caller(call), name, inspection.archive, digest, rpc_arena(call), error)
              : NULL;
    return code && rpc_reply(call, code);
}

API_HANDLER(api_list_code)
{
    const Api__ListCodeRequest *request = rpc_request(call);
    Listing listing;
    if (!api_list(call, context, KEYS_CODE, &stored__code__descriptor, request->page_size,
                  request->page_token, &listing, error))
        return FALSE;
    Api__ListCodeResponse response = API__LIST_CODE_RESPONSE__INIT;
    response.next_page_token = listing.next_token;
    for (size_t i = 0; i < listing.n_records; i++)
        message_append(rpc_arena(call), &response, code, ((Stored__Code *)listing.records[i])->code);
    return rpc_reply(call, &response);
}
