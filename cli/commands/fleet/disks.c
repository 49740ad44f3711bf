/* The commands for the disks that nodes have set aside. */
#include "cli/commands/runners/runners.h"
#include "cli/commands/shared/commands.h"
#include "cli/commands/shared/regions.h"
#include "cli/shell/output.h"

static json_t *describe(const Api__SetAsideDisk *disk)
{
    return json_pack("{ss ss ss ss ss sI sI so so ss}", "id", disk->id, "node", disk->node, "tenant",
                     disk->tenant, "runner", disk->runner, "runner_id", disk->runner_id, "epoch",
                     (json_int_t)disk->epoch, "size_bytes", (json_int_t)disk->size_bytes, "time",
                     json_time(disk->time_us), "expires", json_time(disk->expire_time_us), "reason",
                     disk->reason);
}

static gboolean list(Cli *cli, GError **error)
{
    Api__ListSetAsideDisksRequest request = API__LIST_SET_ASIDE_DISKS_REQUEST__INIT;
    request.node = cli_option(cli, "node");
    request.region = cli_option(cli, "region");
    g_autoptr(Table) table = table_new(cli, "id tenant runner size_bytes expires reason");
    g_autoptr(GString) unanswered = g_string_new(NULL);
    do {
        const Api__ListSetAsideDisksResponse *page = client_call(cli, "ListSetAsideDisks", &request, error);
        if (!page)
            return FALSE;
        for (size_t i = 0; i < page->n_disks; i++)
            table_add(table, describe(page->disks[i]));
        for (size_t i = 0; i < page->n_unanswered_nodes; i++)
            g_string_append_printf(unanswered, " %s", page->unanswered_nodes[i]);
        request.page_token = page->next_page_token;
    } while (*request.page_token);
    table_print(table);
    return !unanswered->len ||
           fail(error, ERR_UNAVAILABLE, "the list lacks the disks of nodes that do not answer:%s",
                unanswered->str);
}

static gboolean recover(Cli *cli, GError **error)
{
    Api__RecoverDiskRequest request = API__RECOVER_DISK_REQUEST__INIT;
    request.id = cli->operands[0];
    request.name = cli->operands[1];
    request.template_ = cli_option(cli, "template");
    request.region = cli_option(cli, "region");
    request.idempotency_key = client_key(cli);
    progress_begin("Recovering %s", request.name);
    return call_and_show_runner(cli, "RecoverDisk", &request, error);
}

static gboolean discard(Cli *cli, GError **error)
{
    Api__DiscardDiskRequest request = API__DISCARD_DISK_REQUEST__INIT;
    request.id = cli->operands[0];
    request.region = cli_option(cli, "region");
    if (!client_call(cli, "DiscardDisk", &request, error))
        return FALSE;
    output_result(cli, json_pack("{ss sb}", "id", request.id, "deleted", TRUE), NULL);
    return TRUE;
}

const Command disk_commands[] = {
    { .name = "disk list",
      .operands = "",
      .summary = "List the disks that nodes have set aside, since they may hold unstored work",
      .run = list,
      .options = OPTIONS({ "node", "NODE", "Only those of this node" }, REGION_OPTION) },
    { .name = "disk recover",
      .operands = "ID NAME",
      .least = 2,
      .most = 2,
      .summary = "Create a runner on a copy of a disk that is set aside",
      .run = recover,
      .options = OPTIONS(
          { "template", "NAME", "Its template; by default it is a plain sandbox with the disk's image" },
          { "key", "KEY", "Recovering again with this key is no error" }, REGION_OPTION) },
    { .name = "disk discard",
      .operands = "ID",
      .least = 1,
      .most = 1,
      .summary = "Delete a disk that is set aside, before it expires",
      .run = discard,
      .options = OPTIONS(REGION_OPTION) },
    { NULL },
};
