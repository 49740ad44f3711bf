/* The commands for a runner's life, from `create` to `delete`. */
#include "cli/commands/runners/runners.h"

#include "cli/commands/shared/commands.h"
#include "cli/commands/shared/regions.h"
#include "cli/shell/output.h"
#include "common/base/text.h"

#define COLUMNS "name state node epoch template code"
#define UNNAMED_REGION "local"
#define PAGE_SIZE 1000

static json_t *describe(const Api__Runner *runner)
{
    json_t *labels = json_object();
    for (size_t i = 0; i < runner->n_labels; i++)
        json_object_set_new(labels, runner->labels[i]->key, json_string(runner->labels[i]->value));
    return json_pack("{ss ss ss ss ss sI ss ss ss sb ss so so ss ss sb so* ss* ss*}", "name", runner->name,
                     "id", runner->id, "state", enum_word(&api__runner_state__descriptor, runner->state),
                     "node", runner->node, "region", runner->region, "epoch", (json_int_t)runner->epoch,
                     "template", runner->template_, "code", runner->code, "next_code", runner->next_code,
                     "pinned", runner->pinned, "owner", runner->owner, "labels", labels, "created",
                     json_time(runner->create_time_us), "problem", runner->problem, "swap_problem",
                     runner->swap_problem, "ephemeral", runner->ephemeral, "expires",
                     runner->expire_time_us ? json_time(runner->expire_time_us) : NULL, "next_region",
                     *runner->next_region ? runner->next_region : NULL, "move_problem",
                     *runner->move_problem ? runner->move_problem : NULL);
}

static json_t *describe_in_full(const Api__Runner *runner)
{
    json_t *object = describe(runner);
    json_object_update_new(object, json_pack("{ss ss sI sI sI}", "image", runner->image, "image_digest",
                                             runner->image_digest, "log_seq", (json_int_t)runner->log_seq,
                                             "pending_inputs", (json_int_t)runner->pending_inputs,
                                             "stored_bytes", (json_int_t)runner->stored_bytes));
    if (runner->n_ended_processes)
        json_object_set_new(object, "ended_processes",
                            json_texts(runner->ended_processes, runner->n_ended_processes));
    if (runner->undo_snapshot)
        json_object_set_new(object, "undo_snapshot", json_integer((json_int_t)runner->undo_snapshot));
    return object;
}

/* A cluster that has never named its region needs no column for that. */
static Table *new_table(const Cli *cli, const char *region)
{
    return table_new(cli, g_str_equal(region, UNNAMED_REGION) ? COLUMNS : COLUMNS " region");
}

/* Returns the runner that it has shown. */
static const Api__Runner *call_and_show(Cli *cli, const char *method, const void *request, GError **error)
{
    const Api__Runner *runner = client_call(cli, method, request, error);
    if (!runner)
        return NULL;
    g_autoptr(Table) table = new_table(cli, runner->region);
    table_add(table, describe_in_full(runner));
    table_print(table);
    return runner;
}

gboolean call_and_show_runner(Cli *cli, const char *method, const void *request, GError **error)
{
    return call_and_show(cli, method, request, error) != NULL;
}

gboolean read_wait_options(const Cli *cli, protobuf_c_boolean *force, uint64_t *deadline_ms, GError **error)
{
    *force = cli_flag(cli, "force");
    if (!cli_duration(cli, "deadline", deadline_ms, error))
        return FALSE;
    if (*cli_option(cli, "deadline"))
        *deadline_ms = MAX(*deadline_ms, 1); /* Zero would mean the default deadline. */
    return TRUE;
}

Api__Runner *runner_fetch(Cli *cli, char *name, GError **error)
{
    Api__GetRunnerRequest request = API__GET_RUNNER_REQUEST__INIT;
    request.name = name;
    return address_check(name, error) ? client_call(cli, "GetRunner", &request, error) : NULL;
}

static gboolean create(Cli *cli, GError **error)
{
    Api__CreateRunnerInstanceRequest request = API__CREATE_RUNNER_INSTANCE_REQUEST__INIT;
    request.name = cli->operands[0];
    request.template_ = cli_option(cli, "template");
    request.node = cli_option(cli, "node");
    request.region = cli_option(cli, "region");
    request.owner = cli_option(cli, "owner");
    request.idempotency_key = client_key(cli);
    for (char *const *label = cli_options(cli, "label"); *label; label++) {
        Api__CreateRunnerInstanceRequest__LabelsEntry *entry =
            message_new(cli->arena, &api__create_runner_instance_request__labels_entry__descriptor);
        if (!cli_pair(cli, "label", *label, &entry->key, &entry->value, error))
            return FALSE;
        message_append(cli->arena, &request, labels, entry);
    }
    progress_begin("Creating %s", request.name);
    return call_and_show_runner(cli, "CreateRunnerInstance", &request, error);
}

static char *size_of(uint64_t bytes, Arena *arena)
{
    return arena_take(arena, g_format_size_full(bytes, G_FORMAT_SIZE_IEC_UNITS));
}

/* Without --json, each resource is one line of text, with its limit. */
static json_t *describe_use(const Cli *cli, const Api__Use *use, const Api__Resources *limits)
{
    Arena *arena = cli->arena;
    if (cli->json)
        return json_pack("{s{ss sf sI sI sI sI}}", "use", "activity", use->activity, "cpu", use->cpu,
                         "memory_bytes", (json_int_t)use->memory_bytes, "disk_bytes",
                         (json_int_t)use->disk_bytes, "pids", (json_int_t)use->pids, "out_of_memory_kills",
                         (json_int_t)use->out_of_memory_kills);
    return json_pack(
        "{ss so so so so sI}", "activity", use->activity, "cpu",
        json_sprintf("%.2f of %g", use->cpu, limits->cpu), "memory",
        json_sprintf("%s of %s", size_of(use->memory_bytes, arena), size_of(limits->memory_bytes, arena)),
        "disk", json_sprintf("%s of %s", size_of(use->disk_bytes, arena), size_of(limits->disk_bytes, arena)),
        "pids", json_sprintf("%u of %u", use->pids, limits->pids), "oom_kills",
        (json_int_t)use->out_of_memory_kills);
}

json_t *describe_resources(const Api__Resources *resources)
{
    return json_pack("{sf sI sI sI}", "cpu", resources->cpu, "memory_bytes",
                     (json_int_t)resources->memory_bytes, "disk_bytes", (json_int_t)resources->disk_bytes,
                     "pids", (json_int_t)resources->pids);
}

static gboolean get(Cli *cli, GError **error)
{
    Api__GetRunnerRequest request = API__GET_RUNNER_REQUEST__INIT;
    request.name = cli->operands[0];
    request.with_use = TRUE;
    const Api__Runner *runner =
        address_check(request.name, error) ? client_call(cli, "GetRunner", &request, error) : NULL;
    if (!runner)
        return FALSE;
    json_t *object = describe_in_full(runner);
    if (runner->resources && cli->json)
        json_object_set_new(object, "resources", describe_resources(runner->resources));
    if (runner->resources && runner->use)
        json_object_update_new(object, describe_use(cli, runner->use, runner->resources));
    output_fields(cli, object);
    return TRUE;
}

static gboolean list(Cli *cli, GError **error)
{
    Api__ListRunnersRequest request = API__LIST_RUNNERS_REQUEST__INIT;
    request.page_size = PAGE_SIZE;
    request.node = cli_option(cli, "node");
    request.region = cli_option(cli, "region");
    for (char *const *label = cli_options(cli, "label"); *label; label++) {
        Api__ListRunnersRequest__LabelsEntry *entry =
            message_new(cli->arena, &api__list_runners_request__labels_entry__descriptor);
        if (!cli_pair(cli, "label", *label, &entry->key, &entry->value, error))
            return FALSE;
        message_append(cli->arena, &request, labels, entry);
    }
    g_autoptr(Table) table = NULL;
    do {
        const Api__ListRunnersResponse *page = client_call(cli, "ListRunners", &request, error);
        if (!page)
            return FALSE;
        if (!table && page->n_runners)
            table = new_table(cli, page->runners[0]->region);
        for (size_t i = 0; i < page->n_runners; i++)
            table_add(table, describe(page->runners[i]));
        for (size_t i = 0; i < page->n_unanswered_regions; i++)
            if (!regions_leave_out(cli, page->unanswered_regions[i], error))
                return FALSE;
        request.page_token = page->next_page_token;
    } while (*request.page_token);
    table = table ? table : new_table(cli, UNNAMED_REGION);
    return table_print(table);
}

/* The runner is deleted by its id, so that a retry cannot hit a new runner of the same name. An admin can
 * also delete an ephemeral runner that it cannot read. That call has no id, so it is tried only once. */
static gboolean destroy(Cli *cli, GError **error)
{
    Api__DeleteRunnerInstanceRequest request = API__DELETE_RUNNER_INSTANCE_REQUEST__INIT;
    request.name = cli->operands[0];
    const Api__Runner *runner = runner_fetch(cli, request.name, error);
    if (!runner && !error_is(*error, ERR_NOT_FOUND))
        return FALSE;
    g_clear_error(error);
    request.id = runner ? runner->id : "";
    progress_begin("Deleting %s", request.name);
    if (!(runner ? client_call(cli, "DeleteRunnerInstance", &request, error)
                 : rpc_call(cli->channel, "DeleteRunnerInstance", &request, 0, cli->arena, error)))
        return FALSE;
    output_result(cli,
                  json_pack("{ss ss sb}", "name", runner ? runner->name : request.name, "id", request.id,
                            "deleted", TRUE),
                  NULL);
    return TRUE;
}

static gboolean hibernate(Cli *cli, GError **error)
{
    Api__HibernateRunnerRequest request = API__HIBERNATE_RUNNER_REQUEST__INIT;
    request.name = cli->operands[0];
    if (!read_wait_options(cli, &request.force, &request.deadline_ms, error))
        return FALSE;
    progress_begin("Hibernating %s", request.name);
    const Api__Runner *runner = call_and_show(cli, "HibernateRunner", &request, error);
    for (size_t i = 0; runner && i < runner->n_ended_processes; i++)
        output_notice("the hibernation has ended: %s", runner->ended_processes[i]);
    return runner != NULL;
}

static gboolean wake(Cli *cli, GError **error)
{
    Api__WakeRunnerRequest request = API__WAKE_RUNNER_REQUEST__INIT;
    request.name = cli->operands[0];
    request.node = cli_option(cli, "node");
    progress_begin("Waking %s", request.name);
    return call_and_show_runner(cli, "WakeRunner", &request, error);
}

static gboolean fork_runner(Cli *cli, GError **error)
{
    Api__ForkRunnerRequest request = API__FORK_RUNNER_REQUEST__INIT;
    request.name = cli->operands[0];
    request.new_name = cli->operands[1];
    request.node = cli_option(cli, "node");
    request.owner = cli_option(cli, "owner");
    request.idempotency_key = client_key(cli);
    if (*cli_options(cli, "snapshot") &&
        !cli_id(cli_option(cli, "snapshot"), "snapshot", &request.snapshot, error))
        return FALSE;
    for (char *const *label = cli_options(cli, "label"); *label; label++) {
        Api__ForkRunnerRequest__LabelsEntry *entry =
            message_new(cli->arena, &api__fork_runner_request__labels_entry__descriptor);
        if (!cli_pair(cli, "label", *label, &entry->key, &entry->value, error))
            return FALSE;
        message_append(cli->arena, &request, labels, entry);
    }
    progress_begin("Forking %s", request.name);
    return call_and_show_runner(cli, "ForkRunner", &request, error);
}

static gboolean rewind_runner(Cli *cli, GError **error)
{
    Api__RewindRunnerRequest request = API__REWIND_RUNNER_REQUEST__INIT;
    request.name = cli->operands[0];
    request.idempotency_key = client_key(cli);
    progress_begin("Rewinding %s", request.name);
    const Api__Runner *runner = cli_id(cli->operands[1], "snapshot", &request.snapshot, error)
                                    ? call_and_show(cli, "RewindRunner", &request, error)
                                    : NULL;
    if (runner && runner->undo_snapshot && !cli->json)
        output_notice("to undo this, rewind to snapshot %" G_GUINT64_FORMAT, runner->undo_snapshot);
    return runner != NULL;
}

static gboolean move(Cli *cli, GError **error)
{
    Api__MoveRunnerRequest request = API__MOVE_RUNNER_REQUEST__INIT;
    request.name = cli->operands[0];
    request.to_region = cli_option(cli, "region");
    if (!read_wait_options(cli, &request.force, &request.deadline_ms, error))
        return FALSE;
    if (!*request.to_region)
        return fail(error, ERR_INVALID, "--region is missing; see `torpor region list`");
    progress_begin("Moving %s to %s", request.name, request.to_region);
    return call_and_show_runner(cli, "MoveRunner", &request, error);
}

const Command runner_commands[] = {
    { .name = "create",
      .operands = "NAME",
      .least = 1,
      .most = 1,
      .summary = "Create a runner, and wait until it runs",
      .run = create,
      .options = OPTIONS({ "template", "NAME", "Its template; `default` is a plain sandbox" },
                         { "node", "NODE", "Start it on this node" },
                         { "region", "REGION", "Its region", .find_default = regions_find_home },
                         { "owner", "USER", "On whose behalf it works" },
                         { "label", "KEY=VALUE", "A label; may be repeated" },
                         { "key", "KEY", "Creating it again with this key is no error" }) },
    { .name = "get", .operands = "NAME", .least = 1, .most = 1, .summary = "Show a runner", .run = get },
    { .name = "list",
      .operands = "",
      .summary = "List runners",
      .run = list,
      .options =
          OPTIONS({ "node", "NODE", "Only those on this node" },
                  { "label", "KEY=VALUE", "Only those with this label; may be repeated" }, REGIONS_OPTION) },
    { .name = "hibernate",
      .operands = "NAME",
      .least = 1,
      .most = 1,
      .summary = "Wait for the current turn, end a runner's processes, and store its disk",
      .run = hibernate,
      .options = OPTIONS(WAIT_OPTIONS) },
    { .name = "wake",
      .operands = "NAME",
      .least = 1,
      .most = 1,
      .summary = "Wake a runner; send, exec, cp and forward do so by themselves",
      .run = wake,
      .options = OPTIONS({ "node", "NODE", "Wake it on this node" }) },
    { .name = "fork",
      .operands = "NAME NEW",
      .least = 2,
      .most = 2,
      .summary = "Create a runner with the disk and log of another",
      .run = fork_runner,
      .options = OPTIONS({ "snapshot", "ID", "From this snapshot, and not from the present" },
                         { "node", "NODE", "Start it on this node" },
                         { "owner", "USER", "In place of the parent's owner" },
                         { "label", "KEY=VALUE", "Beside the parent's labels; may be repeated" },
                         { "key", "KEY", "Forking again with this key is no error" }) },
    { .name = "rewind",
      .operands = "NAME ID",
      .least = 2,
      .most = 2,
      .summary = "Take a runner's disk and state back to a snapshot",
      .run = rewind_runner,
      .options = OPTIONS({ "key", "KEY", "For 24 hours, the same key rewinds nothing" }) },
    { .name = "move",
      .operands = "NAME",
      .least = 1,
      .most = 1,
      .summary = "Move a runner to another region, with its disk, log and inputs",
      .run = move,
      .options = OPTIONS(
          { "region", "REGION", "Where to; its own region calls a move off" }, DEADLINE_OPTION,
          { "force", NULL,
            "Interrupt its work; with its own region, take it back from one that is gone for good" }) },
    { .name = "delete",
      .operands = "NAME",
      .least = 1,
      .most = 1,
      .summary = "Destroy a runner with its disk, inbox and log",
      .run = destroy },
    { NULL },
};
