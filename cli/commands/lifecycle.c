/* What has happened to runners and nodes. */
#include "cli/commands/commands.h"
#include "cli/commands/regions.h"
#include "cli/shell/client.h"
#include "cli/shell/output.h"
#include "common/base/text.h"

#define ROW "%-27s  %-17s  %-16s  %-12s  %s"

static void print_event(const Cli *cli, const Api__LifecycleEvent *event)
{
    const char *kind = enum_word(&api__lifecycle_kind__descriptor, event->kind);
    g_autofree char *time = time_format(event->time_us),
                    *detail = text_printable(event->detail, strlen(event->detail));
    g_autofree char *line = g_strchomp(g_strdup_printf(ROW, time, kind, *event->runner ? event->runner : "-",
                                                       *event->node ? event->node : "-", detail));
    output_result(cli,
                  json_pack("{ss ss ss ss sI ss ss}", "time", time, "kind", kind, "runner", event->runner,
                            "runner_id", event->runner_id, "epoch", (json_int_t)event->epoch, "node",
                            event->node, "detail", event->detail),
                  line);
}

static void print_response(void *cli, const void *message, int64_t *cursor)
{
    const Api__ReadLifecycleResponse *response = message;
    for (size_t i = 0; i < response->n_events; i++)
        print_event(cli, response->events[i]);
    *cursor = response->cursor;
}

static gboolean events(Cli *cli, GError **error)
{
    Api__ReadLifecycleRequest request = API__READ_LIFECYCLE_REQUEST__INIT;
    request.follow = cli_flag(cli, "follow");
    request.runner = cli_option(cli, "runner");
    request.region = cli_option(cli, "region");
    request.node = cli_option(cli, "node");
    if (!client_connect(cli, error))
        return FALSE;
    if (!cli->json)
        output_result(cli, NULL, arena_printf(cli->arena, ROW, "TIME", "KIND", "RUNNER", "NODE", "DETAIL"));
    return client_read(
        cli, &(Reading){ "ReadLifecycle", &request, &request.cursor, request.follow, print_response, cli },
        error);
}

const Command lifecycle_commands[] = {
    { "events", "", 0, 0, "Print what has happened to runners and nodes", events,
      OPTIONS({ "runner", "NAME", "Only runners that have had this name, or the one with this id" },
              { "node", "NODE", "Only this node's, and those of runners on it" },
              { "follow", NULL, "Wait for more at the end", 'f' }, REGION_OPTION) },
    { NULL },
};
