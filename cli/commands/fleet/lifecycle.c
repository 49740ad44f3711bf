/* `torpor events`, which prints what has happened to runners and nodes. */
#include "cli/commands/shared/commands.h"
#include "cli/commands/shared/regional_stream.h"
#include "cli/commands/shared/regions.h"
#include "cli/shell/output.h"
#include "common/base/text.h"

#define ROW "%-27s  %-17s  %-16s  %-12s  %s"

static void print_event(const Cli *cli, const char *region, const void *message)
{
    const Api__LifecycleEvent *event = message;
    const char *kind = enum_word(&api__lifecycle_kind__descriptor, event->kind);
    g_autofree char *time = time_format(event->time_us),
                    *detail = text_printable(event->detail, strlen(event->detail));
    g_autofree char *line = g_strchomp(g_strdup_printf(ROW, time, kind, *event->runner ? event->runner : "-",
                                                       *event->node ? event->node : "-", detail));
    output_result(cli,
                  json_pack("{ss ss ss ss sI ss ss ss*}", "time", time, "kind", kind, "runner", event->runner,
                            "runner_id", event->runner_id, "epoch", (json_int_t)event->epoch, "node",
                            event->node, "detail", event->detail, "region", *region ? region : NULL),
                  line);
}

/* With --runner all regions are read, because the runner may be in any of them, and may have moved. */
static char **choose_regions(Cli *cli, GError **error)
{
    if (*cli_option(cli, "runner") || *cli_option(cli, "region"))
        return regions_open_to_tenant(cli, error);
    char **regions = arena_array(cli->arena, char *, 2);
    regions[0] = regions_find_home(cli, error);
    return regions[0] ? regions : NULL;
}

static gboolean events(Cli *cli, GError **error)
{
    Api__ReadLifecycleRequest request = API__READ_LIFECYCLE_REQUEST__INIT;
    request.follow = cli_flag(cli, "follow");
    request.runner = cli_option(cli, "runner");
    request.node = cli_option(cli, "node");
    char **regions = choose_regions(cli, error);
    if (!regions)
        return FALSE;
    if (!cli->json)
        output_result(cli, NULL, arena_printf(cli->arena, ROW, "TIME", "KIND", "RUNNER", "NODE", "DETAIL"));
    RegionalStream stream = { .method = "ReadLifecycle",
                              .request = &request,
                              .follows = request.follow,
                              .sorts_by_time = TRUE,
                              .print = print_event };
    return regional_stream_print(cli, &stream, regions, error);
}

const Command lifecycle_commands[] = {
    { .name = "events",
      .operands = "",
      .summary = "Print what has happened to runners and nodes",
      .run = events,
      .options =
          OPTIONS({ "runner", "NAME", "Only runners that have had this name, or the one with this id" },
                  { "node", "NODE", "Only this node's, and those of runners on it" },
                  { "follow", NULL, "Wait for more at the end", .letter = 'f' }, REGIONS_OPTION) },
    { NULL },
};
