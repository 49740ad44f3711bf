/* The commands for egress rules and secrets. */
#include <unistd.h>

#include "cli/commands/commands.h"
#include "cli/shell/client.h"
#include "cli/shell/output.h"
#include "common/base/file.h"
#include "common/config/yaml.h"
#include "common/policy/rule.h"

#define OWNER_OPTION                                                                                         \
    {                                                                                                        \
        "owner", "USER", "That user's own secret, and not the tenant's"                                      \
    }

/* Fails if --remove names a rule that the runner does not have. The API accepts that, so that a call can
 * be retried, but on a command line it is most likely a typo. */
static gboolean check_removals(const Cli *cli, const Api__Egress *egress, GError **error)
{
    for (char *const *text = cli_options(cli, "remove"); *text; text++) {
        Rule rule;
        if (!rule_parse(*text, &rule, error))
            return FALSE;
        g_autofree char *wanted = rule_format(&rule);
        gboolean found = FALSE;
        for (size_t i = 0; i < egress->n_rules; i++)
            found |= g_str_equal(egress->rules[i], wanted);
        if (!found)
            return fail(error, ERR_NOT_FOUND,
                        "\"%s\" is not one of the runner's rules, which `torpor egress %s` lists; the host "
                        "of a credential cannot be removed",
                        wanted, cli->operands[0]);
    }
    return TRUE;
}

static gboolean egress(Cli *cli, GError **error)
{
    Api__GetEgressRequest question = API__GET_EGRESS_REQUEST__INIT;
    Api__UpdateEgressRequest change = API__UPDATE_EGRESS_REQUEST__INIT;
    question.name = change.name = cli->operands[0];
    change.n_allow = g_strv_length(change.allow = (char **)cli_options(cli, "allow"));
    change.n_remove = g_strv_length(change.remove = (char **)cli_options(cli, "remove"));
    const Api__Egress *result = client_call(cli, "GetEgress", &question, error);
    if (result && (change.n_allow || change.n_remove))
        result = check_removals(cli, result, error) ? client_call(cli, "UpdateEgress", &change, error) : NULL;
    if (!result)
        return FALSE;
    g_autoptr(Table) table = table_new(cli, "rule from");
    for (size_t i = 0; i < result->n_rules; i++)
        table_add(table, json_pack("{ss ss}", "rule", result->rules[i], "from", "egress"));
    for (size_t i = 0; i < result->n_credential_hosts; i++)
        table_add(table, json_pack("{ss ss}", "rule", result->credential_hosts[i], "from", "credentials"));
    return table_print(table);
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

const Command egress_commands[] = {
    { "egress", "NAME", 1, 1, "Print or change what a runner may connect to", egress,
      OPTIONS({ "allow", "RULE",
                "Add a name, *.name or IPv4 range, with :PORT unless 80 and 443; may be repeated" },
              { "remove", "RULE", "Remove a rule, and cut its connections; may be repeated" }) },
    { "secret set", "NAME", 1, 1, "Create or replace a secret, whose value comes on stdin", set_secret,
      OPTIONS(OWNER_OPTION,
              { "oauth2", NULL, "stdin is JSON or YAML: token_url, refresh_token, client_id, client_secret" },
              { "audience", "TEXT",
                "In place of a value, tokens that tell this audience which runner is calling" }) },
    { "secret list", "", 0, 0, "List secrets, without their values", list_secrets },
    { "secret delete", "NAME", 1, 1, "Delete a secret", delete_secret, OPTIONS(OWNER_OPTION) },
    { "secret keys", "", 0, 0, "Print the public keys of identity tokens, as JWKS", show_keys },
    { NULL },
};
