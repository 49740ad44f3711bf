/* The commands for API tokens and tenants. */
#include "cli/commands/commands.h"
#include "cli/commands/describe.h"
#include "cli/shell/client.h"
#include "cli/shell/output.h"
#include "common/config/yaml.h"

static json_t *describe_token(const Api__Token *token)
{
    return json_pack("{ss ss ss ss so ss so so?}", "id", token->id, "tenant", token->tenant, "role",
                     enum_word(&api__role__descriptor, token->role), "owner", token->owner, "templates",
                     json_texts(token->templates, token->n_templates), "note", token->note, "created",
                     json_time(token->create_time_us), "expires",
                     token->expire_time_us ? json_time(token->expire_time_us) : NULL);
}

static gboolean create_token(Cli *cli, GError **error)
{
    Api__CreateTokenRequest request = API__CREATE_TOKEN_REQUEST__INIT;
    int role = enum_from_word(&api__role__descriptor, cli_option(cli, "role"));
    if (role <= 0)
        return fail(error, ERR_INVALID, "--role must be admin, operator, app or auditor");
    if (!cli_duration(cli, "ttl", &request.ttl_ms, error))
        return FALSE;
    if (*cli_options(cli, "ttl") && !request.ttl_ms)
        return fail(error, ERR_INVALID, "--ttl must be above zero, or never");
    request.role = role;
    request.tenant = cli_option(cli, "tenant");
    request.owner = cli_option(cli, "owner");
    request.note = cli_option(cli, "note");
    request.templates = (char **)cli_options(cli, "template");
    request.n_templates = g_strv_length(request.templates);
    const Api__CreateTokenResponse *response = client_call(cli, "CreateToken", &request, error);
    if (!response)
        return FALSE;
    json_t *object = describe_token(response->token);
    json_object_set_new(object, "token", json_string(response->value));
    output_result(cli, object, response->value);
    return TRUE;
}

static gboolean list_tokens(Cli *cli, GError **error)
{
    Api__ListTokensRequest request = API__LIST_TOKENS_REQUEST__INIT;
    request.tenant = cli_option(cli, "tenant");
    g_autoptr(Table) table = table_new(cli, "id tenant role owner templates expires note");
    g_autoptr(GPtrArray) tokens = client_list(cli, "ListTokens", &request, "tokens", error);
    for (guint i = 0; tokens && i < tokens->len; i++)
        table_add(table, describe_token(tokens->pdata[i]));
    return tokens && table_print(table);
}

static gboolean revoke_token(Cli *cli, GError **error)
{
    Api__RevokeTokenRequest request = API__REVOKE_TOKEN_REQUEST__INIT;
    request.id = cli->operands[0];
    const Api__RevokeTokenResponse *response = client_call(cli, "RevokeToken", &request, error);
    if (!response)
        return FALSE;
    output_result(cli,
                  json_pack("{ss sb so}", "id", response->token->id, "revoked", TRUE, "unanswered_regions",
                            json_texts(response->unanswered_regions, response->n_unanswered_regions)),
                  NULL);
    for (size_t i = 0; i < response->n_unanswered_regions; i++)
        output_notice("region %s has not answered, and accepts the token until it does",
                      response->unanswered_regions[i]);
    return !response->n_unanswered_regions ||
           fail(error, ERR_UNAVAILABLE, "the token is not yet revoked in every region");
}

/* A limit that is not set is null, since zero allows nothing. */
static json_t *describe_limit(gboolean is_set, uint64_t limit)
{
    return is_set ? json_integer((json_int_t)limit) : json_null();
}

static json_t *describe_load_limit(const Api__LoadLimit *limit)
{
    if (!limit)
        return NULL;
    return json_pack("{so so so so}", "runners", describe_limit(limit->runners_limit_case, limit->runners),
                     "cpu", limit->cpu_limit_case ? json_real(limit->cpu) : json_null(), "memory_bytes",
                     describe_limit(limit->memory_limit_case, limit->memory_bytes), "disk_bytes",
                     describe_limit(limit->disk_limit_case, limit->disk_bytes));
}

static json_t *describe_tenant(const Api__Tenant *tenant)
{
    const Api__Quota *quota = tenant->quota ? tenant->quota : &(Api__Quota)API__QUOTA__INIT;
    return json_pack("{ss s{so so* so} so so}", "name", tenant->name, "quota", "runners",
                     describe_limit(quota->runners_limit_case, quota->runners), "awake",
                     describe_load_limit(quota->awake), "calls_per_second",
                     describe_limit(quota->calls_limit_case, quota->calls_per_second), "pools",
                     json_texts(tenant->pools, tenant->n_pools), "regions",
                     json_texts(tenant->regions, tenant->n_regions));
}

static gboolean apply_tenant(Cli *cli, GError **error)
{
    const char *path = cli->operands[0];
    Api__ApplyTenantRequest request = API__APPLY_TENANT_REQUEST__INIT;
    request.tenant =
        yaml_read(cli->arena, &api__tenant__descriptor, g_str_equal(path, "-") ? "/dev/stdin" : path, error);
    const Api__Tenant *tenant = request.tenant ? client_call(cli, "ApplyTenant", &request, error) : NULL;
    if (!tenant)
        return request.tenant && error_is(*error, ERR_INVALID) && fail_in(error, "%s: ", path);
    output_result(cli, describe_tenant(tenant), tenant->name);
    return TRUE;
}

static GPtrArray *fetch_tenants(Cli *cli, GError **error)
{
    Api__ListTenantsRequest request = API__LIST_TENANTS_REQUEST__INIT;
    return client_list(cli, "ListTenants", &request, "tenants", error);
}

static gboolean list_tenants(Cli *cli, GError **error)
{
    g_autoptr(GPtrArray) tenants = fetch_tenants(cli, error);
    g_autoptr(Table) table = table_new(cli, "name pools regions");
    for (guint i = 0; tenants && i < tenants->len; i++)
        table_add(table, describe_tenant(tenants->pdata[i]));
    return tenants && table_print(table);
}

static gboolean show_tenant(Cli *cli, GError **error)
{
    g_autoptr(GPtrArray) tenants = fetch_tenants(cli, error);
    for (guint i = 0; tenants && i < tenants->len; i++) {
        const Api__Tenant *tenant = tenants->pdata[i];
        if (g_str_equal(tenant->name, cli->operands[0])) {
            g_autofree char *text = yaml_format(tenant);
            output_result(cli, describe_tenant(tenant), g_strchomp(text));
            return TRUE;
        }
    }
    return tenants && fail(error, ERR_NOT_FOUND, "there is no tenant \"%s\"; see `torpor tenant list`",
                           cli->operands[0]);
}

const Command access_commands[] = {
    { "token create", "", 0, 0, "Make a token, and print it; it cannot be shown again", create_token,
      OPTIONS({ "role", "ROLE", "admin, operator, app or auditor" },
              { "tenant", "TENANT", "By default the caller's" },
              { "owner", "USER", "It sees only this user's runners" },
              { "template", "NAME", "It sees only runners of this template; may be repeated" },
              { "ttl", "DURATION", "It expires after this long, or never; 90d" },
              { "note", "TEXT", "What it is for", .may_be_empty = TRUE }) },
    { "token list", "", 0, 0, "List a tenant's tokens", list_tokens,
      OPTIONS({ "tenant", "TENANT", "By default the caller's" }) },
    { "token revoke", "ID", 1, 1, "End a token and its open calls; it may stand for its own id",
      revoke_token },
    { "tenant apply", "FILE", 1, 1, "Set a tenant's quota, pools and regions, from YAML", apply_tenant },
    { "tenant list", "", 0, 0, "List tenants", list_tenants },
    { "tenant show", "NAME", 1, 1, "Print a tenant's settings", show_tenant },
    { NULL },
};
