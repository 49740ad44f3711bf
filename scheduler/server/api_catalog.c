#include "common/base/text.h"
#include "common/bundle/bundle.h"
#include "proto/limits.h"
#include "scheduler/control/prepared.h"
#include "scheduler/server/api.h"
#include "scheduler/state/catalog.h"
#include "scheduler/state/codes.h"
#include "scheduler/state/demand.h"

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
    g_auto(TransferTurn) turn = { 0 };
    g_autoptr(GByteArray) archive = g_byte_array_new();
    const Api__PushCodeRequest *first = api_pass(call)->request;
    const char *name = first->name;
    api_note_target(call, name, "");
    if (!name_check("code", name, error) ||
        !transfer_turn_take(&turn, region, rpc_caller(call), TRANSFER_PUSH, error) ||
        !receive_archive(call, first, archive, error))
        return FALSE;
    Inspection inspection = { { archive->len, archive->data } };
    gboolean sound = loop_offload(inspect, &inspection, error);
    g_autofree char *digest = inspection.digest;
    const Api__Code *code =
        sound ? code_push(region, rpc_caller(call), name, inspection.archive, digest, rpc_arena(call), error)
              : NULL;
    return code && rpc_reply(call, code);
}

API_HANDLER(api_list_code)
{
    const Api__ListCodeRequest *request = rpc_request(call);
    Listing listing;
    if (!api_list(call, region, KEYS_CODE, &stored__code__descriptor, request->page_size, request->page_token,
                  &listing, error))
        return FALSE;
    Api__ListCodeResponse response = API__LIST_CODE_RESPONSE__INIT;
    response.next_page_token = listing.next_token;
    for (size_t i = 0; i < listing.n_records; i++)
        message_append(rpc_arena(call), &response, code, ((Stored__Code *)listing.records[i])->code);
    return rpc_reply(call, &response);
}

API_HANDLER(api_apply_template)
{
    const Api__ApplyTemplateRequest *request = rpc_request(call);
    if (!request->template_)
        return fail(error, ERR_INVALID, "the request has no template");
    api_note_target(call, request->template_->name, "");
    Api__Template *template = request->template_;
    return (*template->snapshot ? prepared_apply(region, rpc_caller(call), template, rpc_arena(call), error)
                                : catalog_apply_template(region, rpc_caller(call), template, NULL, NULL,
                                                         rpc_arena(call), error)) &&
           rpc_reply(call, template);
}

API_HANDLER(api_get_template)
{
    const Api__GetTemplateRequest *request = rpc_request(call);
    if (!rights_have_template(api_token(call), request->name))
        return fail(error, ERR_DENIED, "the token is bound to other templates");
    const Stored__Template *record =
        catalog_get_template(region, rpc_caller(call), request->name, NULL, rpc_arena(call), error);
    return record && rpc_reply(call, record->template_);
}

/* The built-in template comes first. */
API_HANDLER(api_list_templates)
{
    const Api__ListTemplatesRequest *request = rpc_request(call);
    Arena *arena = rpc_arena(call);
    Api__ListTemplatesResponse response = API__LIST_TEMPLATES_RESPONSE__INIT;
    if (!*request->page_token && rights_have_template(api_token(call), DEFAULT_TEMPLATE)) {
        const Stored__Template *built_in =
            catalog_get_template(region, rpc_caller(call), DEFAULT_TEMPLATE, NULL, arena, error);
        if (!built_in)
            return FALSE;
        message_append(arena, &response, templates, built_in->template_);
    }
    uint32_t room = api_page_size(request->page_size) - response.n_templates;
    Listing listing = { .next_token = TOKEN_AFTER_BUILT_IN };
    if (room && !api_list(call, region, KEYS_TEMPLATES, &stored__template__descriptor, room,
                          request->page_token, &listing, error))
        return FALSE;
    response.next_page_token = listing.next_token;
    for (size_t i = 0; i < listing.n_records; i++) {
        Api__Template *template = ((Stored__Template *)listing.records[i])->template_;
        if (rights_have_template(api_token(call), template->name))
            message_append(arena, &response, templates, template);
    }
    return rpc_reply(call, &response);
}

API_HANDLER(api_delete_template)
{
    const Api__DeleteTemplateRequest *request = rpc_request(call);
    api_note_target(call, request->name, "");
    return catalog_delete_template(region, rpc_caller(call), request->name, error) &&
           rpc_reply(call, &(Api__DeleteTemplateResponse)API__DELETE_TEMPLATE_RESPONSE__INIT);
}
