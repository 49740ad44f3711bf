/* The commands for API tokens. */
#include "cli/commands/shared/commands.h"
#include "cli/shell/client.h"
#include "cli/shell/output.h"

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

const Command token_commands[] = {
    { .name = "token create",
      .operands = "",
      .summary = "Make a token, and print it; it cannot be shown again",
      .run = create_token,
      .options = OPTIONS({ "role", "ROLE", "admin, operator, app or auditor" },
                         { "tenant", "TENANT", "By default the caller's" },
                         { "owner", "USER", "It sees only this user's runners" },
                         { "template", "NAME", "It sees only runners of this template; may be repeated" },
                         { "ttl", "DURATION", "It expires after this long, or never; 90d" },
                         { "note", "TEXT", "What it is for", .may_be_empty = TRUE }) },
    { .name = "token list",
      .operands = "",
      .summary = "List a tenant's tokens",
      .run = list_tokens,
      .options = OPTIONS({ "tenant", "TENANT", "By default the caller's" }) },
    { .name = "token revoke",
      .operands = "ID",
      .least = 1,
      .most = 1,
      .summary = "End a token and its open calls; it may stand for its own id",
      .run = revoke_token },
    { NULL },
};
