/* The commands for secrets. */
#include <unistd.h>

#include "cli/commands/shared/commands.h"
#include "cli/shell/client.h"
#include "cli/shell/output.h"
#include "common/base/file.h"
#include "common/config/yaml.h"

#define OWNER_OPTION                                                                                         \
    {                                                                                                        \
        "owner", "USER", "That user's own secret, and not the tenant's"                                      \
    }

static json_t *describe_secret(const Api__Secret *secret)
{
    return json_pack("{ss ss ss so ss ss}", "name", secret->name, "owner", secret->owner, "kind",
                     enum_word(&api__secret_kind__descriptor, secret->kind), "updated",
                     json_time(secret->update_time_us), "audience", secret->audience, "problem",
                     secret->problem);
}

/* A value on the command line would stay in the shell's history, so it comes on stdin. On a terminal it is
 * not echoed. */
static gboolean read_value(const Cli *cli, Api__SetSecretRequest *request, GError **error)
{
    if (cli_flag(cli, "oauth2"))
        return (request->oauth2 = yaml_read(cli->arena, &api__oauth2__descriptor, "/dev/stdin", error)) !=
               NULL;
    if (*request->audience)
        return TRUE;
    g_autofree char *value =
        isatty(STDIN_FILENO) ? g_strdup(getpass("Value: ")) : fd_read_text(STDIN_FILENO, "stdin", error);
    if (!value)
        return !*error && fail_errno(error, "read the value");
    request->value = arena_strdup(cli->arena, value);
    return TRUE;
}

static gboolean set_secret(Cli *cli, GError **error)
{
    Api__SetSecretRequest request = API__SET_SECRET_REQUEST__INIT;
    request.name = cli->operands[0];
    request.owner = cli_option(cli, "owner");
    request.audience = cli_option(cli, "audience");
    const Api__Secret *secret =
        read_value(cli, &request, error) ? client_call(cli, "SetSecret", &request, error) : NULL;
    if (secret)
        output_result(cli, describe_secret(secret), secret->name);
    return secret != NULL;
}

static gboolean list_secrets(Cli *cli, GError **error)
{
    Api__ListSecretsRequest request = API__LIST_SECRETS_REQUEST__INIT;
    g_autoptr(Table) table = table_new(cli, "name owner kind updated problem");
    g_autoptr(GPtrArray) secrets = client_list(cli, "ListSecrets", &request, "secrets", error);
    for (guint i = 0; secrets && i < secrets->len; i++)
        table_add(table, describe_secret(secrets->pdata[i]));
    return secrets && table_print(table);
}

static gboolean delete_secret(Cli *cli, GError **error)
{
    Api__DeleteSecretRequest request = API__DELETE_SECRET_REQUEST__INIT;
    request.name = cli->operands[0];
    request.owner = cli_option(cli, "owner");
    if (!client_call(cli, "DeleteSecret", &request, error))
        return FALSE;
    output_result(cli, json_pack("{ss sb}", "name", request.name, "deleted", TRUE), NULL);
    return TRUE;
}

static gboolean show_keys(Cli *cli, GError **error)
{
    const Api__SigningKeys *keys = client_call(
        cli, "GetSigningKeys", &(Api__GetSigningKeysRequest)API__GET_SIGNING_KEYS_REQUEST__INIT, error);
    if (keys)
        output_payload(binary_from_string(keys->jwks));
    return keys != NULL;
}

const Command secret_commands[] = {
    { .name = "secret set",
      .operands = "NAME",
      .least = 1,
      .most = 1,
      .summary = "Create or replace a secret, whose value comes on stdin",
      .run = set_secret,
      .options = OPTIONS(
          OWNER_OPTION,
          { "oauth2", NULL, "stdin is JSON or YAML: token_url, refresh_token, client_id, client_secret" },
          { "audience", "TEXT",
            "In place of a value, tokens that tell this audience which runner is calling" }) },
    { .name = "secret list",
      .operands = "",
      .summary = "List secrets, without their values",
      .run = list_secrets },
    { .name = "secret delete",
      .operands = "NAME",
      .least = 1,
      .most = 1,
      .summary = "Delete a secret",
      .run = delete_secret,
      .options = OPTIONS(OWNER_OPTION) },
    { .name = "secret keys",
      .operands = "",
      .summary = "Print the public keys of identity tokens, as JWKS",
      .run = show_keys },
    { NULL },
};
