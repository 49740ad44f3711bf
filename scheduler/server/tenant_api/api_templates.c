/* The RPCs for templates. */
#include "scheduler/control/requests/prepared.h"
#include "scheduler/server/calls/api.h"
#include "scheduler/state/catalog/templates.h"

API_HANDLER(api_apply_template)
{
    const Api__ApplyTemplateRequest *request = rpc_request(call);
    if (!request->template_)
        return fail(error, ERR_INVALID, "the request has no template");
    api_note_target(call, request->template_->name, "");
    Api__Template *template = request->template_;
    return (*template->snapshot ? prepared_apply(context, rpc_caller(call), api_call_context(call)->scope,
                                                 template, rpc_arena(call), error)
                                : catalog_apply_template(context, rpc_caller(call), template, NULL, NULL,
                                                         rpc_arena(call), error)) &&
           rpc_reply(call, template);
}

API_HANDLER(api_get_template)
{
    const Api__GetTemplateRequest *request = rpc_request(call);
    if (!rights_have_template(api_token(call), request->name))
        return fail(error, ERR_DENIED, "the token is bound to other templates");
    const Stored__Template *record =
        catalog_get_template(context, rpc_caller(call), request->name, NULL, rpc_arena(call), error);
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
            catalog_get_template(context, rpc_caller(call), DEFAULT_TEMPLATE, NULL, arena, error);
        if (!built_in)
            return FALSE;
        message_append(arena, &response, templates, built_in->template_);
    }
    uint32_t room = api_page_size(request->page_size) - response.n_templates;
    Listing listing = { .next_token = TOKEN_AFTER_BUILT_IN };
    if (room && !api_list(call, context, KEYS_TEMPLATES, &stored__template__descriptor, room,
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
    return catalog_delete_template(context, rpc_caller(call), request->name, error) &&
           rpc_reply(call, &(Api__DeleteTemplateResponse)API__DELETE_TEMPLATE_RESPONSE__INIT);
}
