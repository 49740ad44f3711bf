/* The commands for code bundles. */
#include <inttypes.h>

#include "cli/commands/shared/commands.h"
#include "cli/shell/client.h"
#include "cli/shell/output.h"
#include "common/base/text.h"
#include "common/bundle/bundle.h"
#include "proto/limits.h"

#define PUSH_PART_BYTES MIB

static json_t *describe_code(const Api__Code *code)
{
    return json_pack("{so ss sI ss sI so sb}", "code", json_sprintf("%s@%" PRIu64, code->name, code->version),
                     "name", code->name, "version", (json_int_t)code->version, "digest", code->digest,
                     "size_bytes", (json_int_t)code->size_bytes, "created", json_time(code->create_time_us),
                     "taken_back", code->taken_back);
}

static const Api__Code *upload(Cli *cli, Binary archive, GError **error)
{
    g_autoptr(RpcCall) call = rpc_open(cli->channel, "PushCode", NULL, 0);
    Api__PushCodeRequest part = API__PUSH_CODE_REQUEST__INIT;
    part.name = cli->operands[0];
    for (size_t sent = 0; sent < archive.len; sent += part.data.len) {
        part.data = (Binary){ MIN(archive.len - sent, PUSH_PART_BYTES), archive.data + sent };
        if (!client_send(call, &part))
            break; /* The receive below reports the cause. */
    }
    rpc_close_send(call);
    return client_receive(cli, call, error);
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
    if (code && code->taken_back)
        output_notice("this is the content of %s@%" PRIu64 ", which a rollout has taken back", code->name,
                      code->version);
    if (code)
        output_result(cli, describe_code(code),
                      arena_printf(cli->arena, "%s@%" PRIu64, code->name, code->version));
    return code != NULL;
}

static gboolean list_code(Cli *cli, GError **error)
{
    Api__ListCodeRequest request = API__LIST_CODE_REQUEST__INIT;
    g_autoptr(Table) table = table_new(cli, "code size_bytes created digest taken_back");
    g_autoptr(GPtrArray) versions = client_list(cli, "ListCode", &request, "code", error);
    for (guint i = 0; versions && i < versions->len; i++)
        table_add(table, describe_code(versions->pdata[i]));
    return versions && table_print(table);
}

const Command code_commands[] = {
    { .name = "code push",
      .operands = "NAME DIR",
      .least = 2,
      .most = 2,
      .summary = "Store a folder as runner code, and print NAME@VERSION",
      .run = push_code },
    { .name = "code list", .operands = "", .summary = "List the versions of all code", .run = list_code },
    { NULL },
};
