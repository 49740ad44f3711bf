/* The commands that list, cordon, drain and remove nodes. */
#include "cli/commands/fleet/top.h"
#include "cli/commands/runners/runners.h"
#include "cli/commands/shared/commands.h"
#include "cli/commands/shared/describe.h"
#include "cli/commands/shared/regions.h"
#include "cli/shell/client.h"
#include "cli/shell/output.h"
#include "proto/limits.h"

#define COLUMNS "state scheduling runners cpus memory_bytes pool address problem"
#define DRAIN(name) API__DRAIN_STATE__DRAIN_STATE_##name

json_t *describe_load(const Api__Load *load)
{
    return load ? json_pack("{sI sf sI sI}", "runners", (json_int_t)load->runners, "cpu", load->cpu,
                            "memory_bytes", (json_int_t)load->memory_bytes, "disk_bytes",
                            (json_int_t)load->disk_bytes)
                : NULL;
}

static json_t *describe_drain(const char *node, const Api__Drain *drain)
{
    json_t *blockers = json_array();
    for (size_t i = 0; i < drain->n_blockers; i++)
        json_array_append_new(blockers, json_pack("{ss ss}", "runner", drain->blockers[i]->runner, "reason",
                                                  drain->blockers[i]->reason));
    return json_pack("{ss ss so so so* sb si si si si so}", "node", node, "state",
                     enum_word(&api__drain_state__descriptor, drain->state), "started",
                     json_time(drain->start_time_us), "deadline", json_time(drain->deadline_time_us), "ended",
                     drain->end_time_us ? json_time(drain->end_time_us) : NULL, "force", drain->force,
                     "moved", drain->moved, "hibernated", drain->hibernated, "forced", drain->forced,
                     "remaining", drain->remaining, "blockers", blockers);
}

static const char *scheduling_of(const Api__Node *node)
{
    if (node->drain && node->drain->state != DRAIN(FAILED))
        return enum_word(&api__drain_state__descriptor, node->drain->state);
    return node->cordoned ? "cordoned" : "open";
}

json_t *describe_node(const Api__Node *node)
{
    json_t *labels = json_object();
    for (size_t i = 0; i < node->n_labels; i++)
        json_object_set_new(labels, node->labels[i]->key, json_string(node->labels[i]->value));
    return json_pack("{ss ss ss ss sb ss ss ss so sI sI sI sI sI so* so* so*}", "name", node->name, "state",
                     enum_word(&api__node_state__descriptor, node->state), "problem", node->problem,
                     "scheduling", scheduling_of(node), "cordoned", node->cordoned, "address", node->address,
                     "pool", node->pool, "region", node->region, "labels", labels, "cpus",
                     (json_int_t)node->cpus, "memory_bytes", (json_int_t)node->memory_bytes, "runners",
                     (json_int_t)node->runners, "max_runners", (json_int_t)node->max_runners,
                     "set_aside_disks", (json_int_t)node->set_aside_disks, "placed",
                     describe_load(node->placed), "limit", describe_load(node->limit), "drain",
                     node->drain ? describe_drain(node->name, node->drain) : NULL);
}

static gboolean list_region(Cli *cli, char *region, Table *table, GError **error)
{
    Api__ListNodesRequest request = API__LIST_NODES_REQUEST__INIT;
    request.region = region;
    g_autoptr(GPtrArray) nodes = client_list(cli, "ListNodes", &request, "nodes", error);
    for (guint i = 0; nodes && i < nodes->len; i++)
        table_add(table, describe_node(nodes->pdata[i]));
    return nodes != NULL;
}

static gboolean list(Cli *cli, GError **error)
{
    char **regions = regions_to_read(cli, error);
    if (!regions)
        return FALSE;
    g_autoptr(Table) table = table_new(cli, **regions ? "name region " COLUMNS : "name " COLUMNS);
    for (; *regions; regions++)
        if (!list_region(cli, *regions, table, error))
            return FALSE;
    return table_print(table);
}

static gboolean get(Cli *cli, GError **error)
{
    Api__GetNodeRequest request = API__GET_NODE_REQUEST__INIT;
    request.name = cli->operands[0];
    request.region = cli_option(cli, "region");
    const Api__Node *node = client_call(cli, "GetNode", &request, error);
    if (node)
        output_fields(cli, describe_node(node));
    return node != NULL;
}

static gboolean show_scheduling(const Cli *cli, const Api__Node *node)
{
    if (node)
        output_result(cli, describe_node(node),
                      arena_printf(cli->arena, "%s is %s", node->name, scheduling_of(node)));
    return node != NULL;
}

static gboolean cordon(Cli *cli, GError **error)
{
    Api__CordonNodeRequest request = API__CORDON_NODE_REQUEST__INIT;
    request.name = cli->operands[0];
    request.region = cli_option(cli, "region");
    return show_scheduling(cli, client_call(cli, "CordonNode", &request, error));
}

static gboolean uncordon(Cli *cli, GError **error)
{
    Api__UncordonNodeRequest request = API__UNCORDON_NODE_REQUEST__INIT;
    request.name = cli->operands[0];
    request.region = cli_option(cli, "region");
    return show_scheduling(cli, client_call(cli, "UncordonNode", &request, error));
}

static gboolean remove_node(Cli *cli, GError **error)
{
    Api__RemoveNodeRequest request = API__REMOVE_NODE_REQUEST__INIT;
    request.name = cli->operands[0];
    request.region = cli_option(cli, "region");
    const Api__RemoveNodeResponse *response = client_call(cli, "RemoveNode", &request, error);
    if (!response)
        return FALSE;
    output_result(cli, json_pack("{ss si}", "name", request.name, "recovered", response->recovered), NULL);
    if (response->recovered && !cli->json)
        output_notice("runners that go back to their last snapshots: %u", response->recovered);
    return TRUE;
}

/* ---- Draining */

static gboolean show_plan(const Cli *cli, const Api__DrainNodesResponse *response, gboolean force)
{
    g_autoptr(Table) table = table_new(cli, "node runner action reason");
    for (size_t i = 0; i < response->n_plan; i++) {
        const Api__DrainStep *step = response->plan[i];
        gboolean is_forced = force && step->action == API__DRAIN_ACTION__DRAIN_ACTION_WAIT;
        table_add(table,
                  json_pack("{ss ss ss ss}", "node", step->node, "runner", step->runner, "action",
                            is_forced ? "force" : enum_word(&api__drain_action__descriptor, step->action),
                            "reason", step->reason));
    }
    return table_print(table);
}

static gboolean is_draining(const Api__Node *node)
{
    return node->drain && node->drain->state == DRAIN(DRAINING);
}

/* Returns whether any drain is still under way. */
static gboolean show_progress(Api__Node *const *nodes, size_t count)
{
    unsigned left = 0, remaining = 0;
    gboolean goes_on = FALSE;
    const Api__DrainBlocker *blocker = NULL;
    for (size_t i = 0; i < count; i++) {
        const Api__Drain *drain = nodes[i]->drain;
        left += drain ? drain->moved + drain->hibernated : 0;
        remaining += nodes[i]->runners;
        goes_on |= is_draining(nodes[i]);
        blocker = !blocker && drain && drain->n_blockers ? drain->blockers[0] : blocker;
    }
    progress_update("Draining: %u have left, %u to go%s%s%s%s", left, remaining, blocker ? "; " : "",
                    blocker ? blocker->runner : "", blocker ? ": " : "", blocker ? blocker->reason : "");
    return goes_on;
}

static gboolean refresh(const Cli *cli, Api__Node **node, Arena *arena, GError **error)
{
    Api__GetNodeRequest request = API__GET_NODE_REQUEST__INIT;
    request.name = (*node)->name;
    request.region = (*node)->region;
    Retry retry = { .timeout_ms = FOLLOW_RETRY_MS };
    do
        *node = rpc_call(cli->channel, "GetNode", &request, 0, arena, error);
    while (client_retry(&retry, error));
    return *node || fail_in(error, "follow the drain, which goes on: ");
}

static gboolean follow(const Cli *cli, Api__Node **nodes, size_t count, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    for (int64_t delay_ms = 20; show_progress(nodes, count);) {
        coro_back_off(&delay_ms, 250);
        g_autoptr(Arena) older = arena;
        arena = arena_new();
        for (size_t i = 0; i < count; i++)
            if (!refresh(cli, &nodes[i], arena, error))
                return FALSE;
    }
    for (size_t i = 0; i < count; i++)
        nodes[i] = message_clone(cli->arena, nodes[i]);
    return TRUE;
}

static void explain_failure(const Api__Node *node, GString *text)
{
    const Api__Drain *drain = node->drain;
    if (drain && drain->state != DRAIN(FAILED))
        return;
    g_string_append_printf(text, "%s%s is not drained", text->len ? "\n" : "", node->name);
    if (!drain) {
        g_string_append(text, ": it has been uncordoned");
        return;
    }
    g_string_append_printf(text, "%s; it stays cordoned", drain->force ? "" : " at its deadline");
    if (!drain->force)
        g_string_append(text, ". Allow more time, or interrupt its runners with --force");
    for (size_t i = 0; i < drain->n_blockers; i++)
        g_string_append_printf(text, "\n%s: %s",
                               *drain->blockers[i]->runner ? drain->blockers[i]->runner : node->name,
                               drain->blockers[i]->reason);
    if (drain->remaining > drain->n_blockers)
        g_string_append_printf(text, "\nand %zu more", drain->remaining - drain->n_blockers);
}

static gboolean show_outcome(const Cli *cli, Api__Node *const *nodes, size_t count, GError **error)
{
    g_autoptr(Table) table = table_new(cli, "node state moved hibernated forced remaining");
    g_autoptr(GString) failures = g_string_new(NULL);
    for (size_t i = 0; i < count; i++) {
        if (nodes[i]->drain)
            table_add(table, describe_drain(nodes[i]->name, nodes[i]->drain));
        explain_failure(nodes[i], failures);
    }
    table_print(table);
    return !failures->len || fail(error, ERR_PRECONDITION, "%s", failures->str);
}

static gboolean drain(Cli *cli, GError **error)
{
    Api__DrainNodesRequest request = API__DRAIN_NODES_REQUEST__INIT;
    uint64_t parallel = 0;
    if (!read_wait_options(cli, &request.force, &request.deadline_ms, error) ||
        !cli_number(cli, "parallel", 1, LIMIT_DRAIN_PARALLEL, &parallel, error))
        return FALSE;
    request.region = cli_option(cli, "region");
    request.names = cli->operands;
    request.n_names = cli->operand_count;
    request.parallel = parallel;
    request.dry_run = cli_flag(cli, "dry-run");
    progress_begin("Draining");
    Api__DrainNodesResponse *response = client_call(cli, "DrainNodes", &request, error);
    if (!response || request.dry_run)
        return response && show_plan(cli, response, request.force);
    return (cli_flag(cli, "detach") || follow(cli, response->nodes, response->n_nodes, error)) &&
           show_outcome(cli, response->nodes, response->n_nodes, error);
}

const Command node_commands[] = {
    { .name = "node list",
      .operands = "",
      .summary = "List nodes",
      .run = list,
      .options = OPTIONS(REGIONS_OPTION) },
    { .name = "node get",
      .operands = "NODE",
      .least = 1,
      .most = 1,
      .summary = "Show a node, with its load and its drain",
      .run = get,
      .options = OPTIONS(REGION_OPTION) },
    { .name = "node cordon",
      .operands = "NODE",
      .least = 1,
      .most = 1,
      .summary = "Place no more runners on a node",
      .run = cordon,
      .options = OPTIONS(REGION_OPTION) },
    { .name = "node uncordon",
      .operands = "NODE",
      .least = 1,
      .most = 1,
      .summary = "Place runners on it again, and end its drain",
      .run = uncordon,
      .options = OPTIONS(REGION_OPTION) },
    { .name = "node drain",
      .operands = "NODE...",
      .least = 1,
      .most = SIZE_MAX,
      .summary = "Cordon and empty nodes, until they can be switched off",
      .run = drain,
      .options =
          OPTIONS({ "deadline", "DURATION", "Fail after this long; 10m, or with --force no time" },
                  { "force", NULL, "At the deadline, interrupt busy runners, and destroy ephemeral ones" },
                  { "parallel", "N", "How many runners of each node are moved at once (8)" },
                  { "dry-run", NULL, "List what would happen to each runner, and change nothing" },
                  { "detach", NULL, "Do not wait for its end" }, REGION_OPTION) },
    { .name = "node remove",
      .operands = "NODE",
      .least = 1,
      .most = 1,
      .summary = "Forget an empty node, or give up the disks of a lost one",
      .run = remove_node,
      .options = OPTIONS(REGION_OPTION) },
    { .name = "top",
      .operands = "",
      .summary = "Watch nodes, runners, drains, rollouts and denials; q leaves",
      .run = top_command,
      .options =
          OPTIONS({ "once", NULL, "Print one view, as when the output is no terminal" }, REGION_OPTION) },
    { .name = "region list",
      .operands = "",
      .summary = "List regions, and whether they answer",
      .run = regions_list },
    { NULL },
};
