/* `torpor egress`, which prints and changes the egress rules of a runner. */
#include "cli/commands/shared/commands.h"
#include "cli/shell/client.h"
#include "cli/shell/output.h"
#include "common/policy/rule.h"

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

const Command egress_commands[] = {
    { .name = "egress",
      .operands = "NAME",
      .least = 1,
      .most = 1,
      .summary = "Print or change what a runner may connect to",
      .run = egress,
      .options =
          OPTIONS({ "allow", "RULE",
                    "Add a name, *.name or IPv4 range, with :PORT unless 80 and 443; may be repeated" },
                  { "remove", "RULE", "Remove a rule, and cut its connections; may be repeated" }) },
    { NULL },
};
