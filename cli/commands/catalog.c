/* Code bundles and templates. */
#include <inttypes.h>

#include "cli/commands/commands.h"
#include "cli/commands/runners.h"
#include "cli/shell/output.h"
#include "common/base/text.h"
#include "common/bundle/bundle.h"
#include "common/config/yaml.h"
#include "proto/limits.h"

#define PUSH_PART_BYTES MIB

static json_t *describe_code(const Api__Code *code)
{
    return json_pack("{so ss sI ss sI so}", "code", json_sprintf("%s@%" PRIu64, code->name, code->version),
                     "name", code->name, "version", (json_int_t)code->version, "digest", code->digest,
                     "size_bytes", (json_int_t)code->size_bytes, "created", json_time(code->create_time_us));
}

static const Api__Code *upload(Cli *cli, Binary archive, GError **error)
{
    g_autoptr(RpcCall) call = rpc_open(cli->channel, "PushCode", NULL, 0);
    Api__PushCodeRequest part = API__PUSH_CODE_REQUEST__INIT;
    part.name = cli->operands[0];
    for (size_t sent = 0; sent < archive.len; sent += part.data.len) {
        part.data = (Binary){ MIN(archive.len - sent, PUSH_PART_BYTES), archive.data + sent };
        if (!rpc_send(call, &part, NULL))
            break; /* The receive tells why. */
    }
    rpc_close_send(call);
    const Api__Code *code = rpc_receive(call, cli->arena, error);
    if (!code && !*error)
        error_set(error, ERR_INTERNAL, "the call has ended with no response");
    return code;
}

static gboolean push_code(Cli *cli, GError **error)
{
    if (!name_check("code", cli->operands[0], error) || !client_connect(cli, error))
        return FALSE;
    g_autoptr(GBytes) archive = bundle_pack(cli->operands[1], error);
    if (!archive)
        return FALSE;
    progress_begin("Pushing %s", cli->operands[1]);
    Retry retry = { 0 };
    const Api__Code *code = NULL;
    do
        code = upload(cli, binary_from_bytes(archive), error);
    while (client_retry(&retry, error));
    if (code)
        output_result(cli, describe_code(code),
                      arena_printf(cli->arena, "%s@%" PRIu64, code->name, code->version));
    return code != NULL;
}

static gboolean list_code(Cli *cli, GError **error)
{
    Api__ListCodeRequest request = API__LIST_CODE_REQUEST__INIT;
    g_autoptr(Table) table = table_new(cli, "code size_bytes created digest");
    do {
        const Api__ListCodeResponse *page = client_call(cli, "ListCode", &request, error);
        if (!page)
            return FALSE;
        for (size_t i = 0; i < page->n_code; i++)
            table_add(table, describe_code(page->code[i]));
        request.page_token = page->next_page_token;
    } while (*request.page_token);
    return table_print(table);
}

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
    do {
        const Api__ListTemplatesResponse *page = client_call(cli, "ListTemplates", &request, error);
        if (!page)
            return FALSE;
        for (size_t i = 0; i < page->n_templates; i++)
            table_add(table, describe_template(page->templates[i]));
        request.page_token = page->next_page_token;
    } while (*request.page_token);
    return table_print(table);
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

const Command catalog_commands[] = {
    { "code push", "NAME DIR", 2, 2, "Store a folder as runner code, and print NAME@VERSION", push_code },
    { "code list", "", 0, 0, "List the versions of all code", list_code },
    { "template apply", "FILE", 1, 1, "Create or replace a template, from YAML", apply_template },
    { "template list", "", 0, 0, "List templates", list_templates },
    { "template show", "NAME", 1, 1, "Print a template, with its defaults filled in", show_template },
    { "template delete", "NAME", 1, 1, "Delete a template; its runners go on", delete_template },
    { NULL },
};
