/* The commands for templates. */
#include "cli/commands/runners/runners.h"
#include "cli/commands/shared/commands.h"
#include "cli/shell/output.h"
#include "common/config/yaml.h"

static json_t *describe_credential(const Api__Credential *credential)
{
    const Api__Budget *budget = credential->budget;
    return json_pack("{ss ss ss ss ss ss ss so so so*}", "secret", credential->secret, "scope",
                     credential->scope, "host", credential->host, "header", credential->header, "prefix",
                     credential->prefix, "basic_user", credential->basic_user, "env", credential->env,
                     "methods", json_texts(credential->methods, credential->n_methods), "paths",
                     json_texts(credential->paths, credential->n_paths), "budget",
                     budget ? json_pack("{sI sI}", "tokens", (json_int_t)budget->tokens, "per_ms",
                                        (json_int_t)budget->per_ms)
                            : NULL);
}

static json_t *describe_template(const Api__Template *template)
{
    json_t *env = json_object(), *credentials = json_array(), *services = json_array();
    for (size_t i = 0; i < template->n_services; i++)
        json_array_append_new(services,
                              json_texts(template->services[i]->command, template->services[i]->n_command));
    for (size_t i = 0; i < template->n_env; i++)
        json_object_set_new(env, template->env[i]->key, json_string(template->env[i]->value));
    json_t *node_labels = json_object();
    for (size_t i = 0; i < template->n_node_labels; i++)
        json_object_set_new(node_labels, template->node_labels[i]->key,
                            json_string(template->node_labels[i]->value));
    for (size_t i = 0; i < template->n_credentials; i++)
        json_array_append_new(credentials, describe_credential(template->credentials[i]));
    return json_pack(
        "{ss ss ss so ss so so ss so so s{sI sI} sI sI so so sI so ss sb ss so sb sI}", "name",
        template->name, "image", template->image, "code", template->code, "command",
        json_texts(template->command, template->n_command), "mode", template->mode, "env", env, "resources",
        describe_resources(template->resources), "pool", template->pool, "egress",
        json_texts(template->egress, template->n_egress), "credentials", credentials, "idle", "freeze_ms",
        (json_int_t) template->idle->freeze_ms, "hibernate_ms", (json_int_t) template->idle->hibernate_ms,
        "snapshot_every_ms", (json_int_t) template->snapshot_every_ms, "keep_snapshots",
        (json_int_t) template->keep_snapshots, "check", json_texts(template->check, template->n_check),
        "purge", json_texts(template->purge, template->n_purge), "swap_timeout_ms",
        (json_int_t) template->swap_timeout_ms, "services", services, "run_as", template->run_as,
        "read_only_root", template->read_only_root, "snapshot", template->snapshot, "node_labels",
        node_labels, "ephemeral", template->ephemeral, "ttl_ms", (json_int_t) template->ttl_ms);
}

static gboolean apply_template(Cli *cli, GError **error)
{
    const char *path = cli->operands[0];
    Api__ApplyTemplateRequest request = API__APPLY_TEMPLATE_REQUEST__INIT;
    request.template_ = yaml_read(cli->arena, &api__template__descriptor,
                                  g_str_equal(path, "-") ? "/dev/stdin" : path, error);
    if (!request.template_)
        return FALSE;
    progress_begin("Applying %s", path);
    const Api__Template *template = client_call(cli, "ApplyTemplate", &request, error);
    if (!template)
        return error_is(*error, ERR_INVALID) && fail_in(error, "%s: ", path);
    output_result(cli, describe_template(template), template->name);
    return TRUE;
}

static gboolean list_templates(Cli *cli, GError **error)
{
    Api__ListTemplatesRequest request = API__LIST_TEMPLATES_REQUEST__INIT;
    g_autoptr(Table) table = table_new(cli, "name image code pool command");
    g_autoptr(GPtrArray) templates = client_list(cli, "ListTemplates", &request, "templates", error);
    for (guint i = 0; templates && i < templates->len; i++)
        table_add(table, describe_template(templates->pdata[i]));
    return templates && table_print(table);
}

static gboolean show_template(Cli *cli, GError **error)
{
    Api__GetTemplateRequest request = API__GET_TEMPLATE_REQUEST__INIT;
    request.name = cli->operands[0];
    const Api__Template *template = client_call(cli, "GetTemplate", &request, error);
    if (!template)
        return FALSE;
    g_autofree char *text = yaml_format(template);
    output_result(cli, describe_template(template), g_strchomp(text));
    return TRUE;
}

static gboolean delete_template(Cli *cli, GError **error)
{
    Api__DeleteTemplateRequest request = API__DELETE_TEMPLATE_REQUEST__INIT;
    request.name = cli->operands[0];
    if (!client_call(cli, "DeleteTemplate", &request, error))
        return FALSE;
    output_result(cli, json_pack("{ss sb}", "name", request.name, "deleted", TRUE), NULL);
    return TRUE;
}

const Command template_commands[] = {
    { .name = "template apply",
      .operands = "FILE",
      .least = 1,
      .most = 1,
      .summary = "Create or replace a template, from YAML",
      .run = apply_template },
    { .name = "template list", .operands = "", .summary = "List templates", .run = list_templates },
    { .name = "template show",
      .operands = "NAME",
      .least = 1,
      .most = 1,
      .summary = "Print a template, with its defaults filled in",
      .run = show_template },
    { .name = "template delete",
      .operands = "NAME",
      .least = 1,
      .most = 1,
      .summary = "Delete a template; its runners go on",
      .run = delete_template },
    { NULL },
};
