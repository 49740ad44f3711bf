/* The RPCs for API tokens and tenants. */
#include "common/base/text.h"
#include "scheduler/regions/replication.h"
#include "scheduler/server/calls/api.h"
#include "scheduler/state/cluster/versions.h"
#include "scheduler/state/encryption/vaults.h"
#include "scheduler/state/tenants/access.h"
#include "scheduler/state/tenants/api_tokens.h"

static gboolean runs_cluster(RpcCall *call)
{
    return rights_of(api_token(call)) & AS_CLUSTER_ADMIN;
}

/* The tenant that the request names, or else the caller's. It fails if the caller may not act for that
 * tenant. */
static char *tenant_of(RpcCall *call, char *named, GError **error)
{
    char *own = api_token(call)->tenant;
    if (!*named || g_str_equal(named, own))
        return own;
    if (!runs_cluster(call))
        error_set(error, ERR_DENIED, "the token is for tenant %s alone", own);
    return !*error && name_check("tenant", named, error) ? named : NULL;
}

API_HANDLER(api_create_token)
{
    const Api__CreateTokenRequest *request = rpc_request(call);
    Api__Token token = API__TOKEN__INIT;
    token.role = request->role;
    token.owner = request->owner;
    token.templates = request->templates;
    token.n_templates = request->n_templates;
    token.note = request->note;
    api_note_words(call, "role", (char *[]){ (char *)enum_word(&api__role__descriptor, token.role) }, 1);
    if (!(token.tenant = tenant_of(call, request->tenant, error)))
        return FALSE;
    api_note_words(call, "tenant", &token.tenant, 1);
    if (rights_of(&token) & AS_OPERATOR && !runs_cluster(call))
        return fail(error, ERR_DENIED,
                    "an operator has every tenant's nodes, so only an admin of \"" FIRST_TENANT
                    "\" can make one");
    Api__CreateTokenResponse response = API__CREATE_TOKEN_RESPONSE__INIT;
    response.token = &token;
    response.value = api_token_issue(context, &token, request->ttl_ms, rpc_arena(call), error);
    api_note_target(call, token.id, token.owner);
    return response.value && rpc_reply(call, &response);
}

API_HANDLER(api_list_tokens)
{
    const Api__ListTokensRequest *request = rpc_request(call);
    const char *tenant = tenant_of(call, request->tenant, error);
    Listing listing;
    if (!tenant || !api_list_folder(call, context, key_named(rpc_arena(call), KEYS_TOKENS, tenant, ""),
                                    &stored__token__descriptor, request->page_size, request->page_token,
                                    &listing, error))
        return FALSE;
    Api__ListTokensResponse response = API__LIST_TOKENS_RESPONSE__INIT;
    response.next_page_token = listing.next_token;
    for (size_t i = 0; i < listing.n_records; i++)
        message_append(rpc_arena(call), &response, tokens, ((Stored__Token *)listing.records[i])->token);
    return rpc_reply(call, &response);
}

/* What was given may be a secret, so no message repeats it. */
API_HANDLER(api_revoke_token)
{
    const Api__RevokeTokenRequest *request = rpc_request(call);
    Api__RevokeTokenResponse response = API__REVOKE_TOKEN_RESPONSE__INIT;
    if (!*request->id)
        return fail(error, ERR_INVALID, "the request names no token");
    const Api__Token *token = response.token = api_token_find(context, request->id, rpc_arena(call));
    if (!token || !(runs_cluster(call) || g_str_equal(token->tenant, rpc_caller(call))))
        return fail(error, ERR_NOT_FOUND, "there is no such token; see `torpor token list`");
    api_note_target(call, token->id, token->owner);
    if (!api_token_revoke(context, token, error))
        return FALSE;
    g_autoptr(GPtrArray) late = g_ptr_array_new();
    replication_announce(context, STREAM_ACCESS, late);
    response.unanswered_regions = (char **)late->pdata;
    response.n_unanswered_regions = late->len;
    return rpc_reply(call, &response);
}

static gboolean write_tenant(const SchedulerContext *context, Api__Tenant *tenant, Arena *arena,
                             GError **error)
{
    for (size_t i = 0; i < tenant->n_regions; i++)
        if (!g_str_equal(tenant->regions[i], context->config->region) &&
            !remote_regions_find(context, tenant->regions[i], error))
            return FALSE;
    Stored__Tenant record = STORED__TENANT__INIT;
    record.version = FORMAT_VERSION;
    record.tenant = tenant;
    g_autoptr(Txn) txn = txn_new();
    versions_follow_again(context, txn);
    int64_t revision =
        vaults_get(context->vaults, tenant->name, error) &&
                version_write(context, txn, arena_printf(arena, KEYS_TENANTS "%s", tenant->name), &record,
                              error)
            ? txn_commit(txn, context->etcd, error)
            : 0;
    access_catch_up(context->access, revision);
    return revision != 0;
}

API_HANDLER(api_apply_tenant)
{
    Api__Tenant *tenant = ((Api__ApplyTenantRequest *)rpc_request(call))->tenant;
    if (!tenant)
        return fail(error, ERR_INVALID, "the request has no tenant");
    api_note_target(call, tenant->name, "");
    api_note_words(call, "pools", tenant->pools, tenant->n_pools);
    api_note_words(call, "regions", tenant->regions, tenant->n_regions);
    if (g_str_equal(tenant->name, FIRST_TENANT) && tenant->quota && tenant->quota->calls_limit_case &&
        !tenant->quota->calls_per_second)
        return fail(error, ERR_INVALID,
                    "quota.calls_per_second cannot be zero for \"" FIRST_TENANT
                    "\", since nobody could raise it again; leave it out for no limit");
    return rights_check_tenant(tenant, error) && write_tenant(context, tenant, rpc_arena(call), error) &&
           rpc_reply(call, tenant);
}

static void add_tenant(RpcCall *call, const SchedulerContext *context, char *name,
                       Api__ListTenantsResponse *response)
{
    Api__Tenant *tenant = message_clone(rpc_arena(call), access_tenant(context->access, name));
    tenant->name = name;
    message_append(rpc_arena(call), response, tenants, tenant);
}

API_HANDLER(api_list_tenants)
{
    const Api__ListTenantsRequest *request = rpc_request(call);
    Api__ListTenantsResponse response = API__LIST_TENANTS_RESPONSE__INIT;
    Listing listing = { .next_token = "" };
    if (!(rights_of(api_token(call)) & (AS_CLUSTER_ADMIN | AS_OPERATOR)))
        add_tenant(call, context, api_token(call)->tenant, &response);
    else if (!api_list_folder(call, context, KEYS_DATA_KEYS, &stored__data_key__descriptor,
                              request->page_size, request->page_token, &listing, error))
        return FALSE;
    for (size_t i = 0; i < listing.n_records; i++)
        add_tenant(call, context, ((Stored__DataKey *)listing.records[i])->tenant, &response);
    response.next_page_token = listing.next_token;
    return rpc_reply(call, &response);
}
