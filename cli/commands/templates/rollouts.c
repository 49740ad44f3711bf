/* The commands for rollouts, which replace the code of all runners of a template. */
#include "cli/commands/shared/commands.h"
#include "cli/commands/shared/describe.h"
#include "cli/commands/shared/regions.h"
#include "cli/shell/client.h"
#include "cli/shell/output.h"

#define COLUMNS "template code state swapped failed remaining deferred pinned restored stuck"
#define ROLLOUT(name) API__ROLLOUT_STATE__ROLLOUT_STATE_##name

json_t *describe_rollout(const Api__Rollout *rollout)
{
    json_t *failures = json_array();
    for (size_t i = 0; i < rollout->n_failures; i++)
        json_array_append_new(failures, json_pack("{ss ss}", "runner", rollout->failures[i]->runner,
                                                  "problem", rollout->failures[i]->problem));
    return json_pack("{ss ss ss so so* si si si si si si si ss so}", "template", rollout->template_, "code",
                     rollout->code, "state", enum_word(&api__rollout_state__descriptor, rollout->state),
                     "started", json_time(rollout->start_time_us), "ended",
                     rollout->end_time_us ? json_time(rollout->end_time_us) : NULL, "swapped",
                     rollout->swapped, "failed", rollout->failed, "remaining", rollout->remaining, "deferred",
                     rollout->deferred, "pinned", rollout->pinned, "restored", rollout->restored, "stuck",
                     rollout->stuck, "problem", rollout->problem, "failures", failures);
}

static gboolean show(Cli *cli, const Api__Rollout *rollout)
{
    g_autoptr(Table) table = table_new(cli, COLUMNS);
    table_add(table, describe_rollout(rollout));
    table_print(table);
    for (size_t i = 0; i < rollout->n_failures && !cli->json; i++)
        output_report(
            arena_printf(cli->arena, "%s: %s", rollout->failures[i]->runner, rollout->failures[i]->problem));
    return TRUE;
}

static const Api__Rollout *get(Cli *cli, GError **error)
{
    Api__GetRolloutRequest request = API__GET_ROLLOUT_REQUEST__INIT;
    request.region = cli_option(cli, "region");
    request.template_ = cli->operands[0];
    return client_call(cli, "GetRollout", &request, error);
}

static void show_progress(const Api__Rollout *rollout)
{
    if (rollout->state == ROLLOUT(ROLLING))
        progress_update("Rolling out: %u swapped, %u failed, %u to go", rollout->swapped, rollout->failed,
                        rollout->remaining);
    else
        progress_update("Rolling back: %u restored, %u to go", rollout->restored, rollout->remaining);
}

/* Shows a rollout's progress until it ends. The rollout goes on if the CLI exits first. */
static gboolean follow(Cli *cli, const Api__Rollout *rollout, Api__RolloutState wanted, GError **error)
{
    if (!rollout || cli_flag(cli, "detach"))
        return rollout && show(cli, rollout);
    for (int64_t start_time_us = rollout->start_time_us, delay_ms = 10; !rollout->end_time_us;) {
        show_progress(rollout);
        coro_back_off(&delay_ms, 500);
        if (!(rollout = get(cli, error)))
            return fail_in(error, "follow the rollout: ");
        if (rollout->start_time_us != start_time_us)
            return fail(error, ERR_ABORTED, "it has ended, and a rollout of %s has begun since",
                        rollout->code);
    }
    show(cli, rollout);
    if (rollout->state != wanted)
        return fail(error, ERR_PRECONDITION, "the rollout of %s is rolled back: %s", rollout->code,
                    *rollout->problem ? rollout->problem : "it was undone");
    if (wanted == ROLLOUT(COMPLETE) && !rollout->swapped)
        output_notice("no runner that is awake needed %s, so a throwaway runner has tried it", rollout->code);
    return !rollout->stuck || fail(error, ERR_PRECONDITION, "%u runners could not go back, and stay on %s",
                                   rollout->stuck, rollout->code);
}

static gboolean start(Cli *cli, GError **error)
{
    Api__RolloutPace pace = API__ROLLOUT_PACE__INIT;
    uint64_t canary = 0, batch = 0, max_failures = 0;
    if (!cli_number(cli, "canary", 1, UINT32_MAX, &canary, error) ||
        !cli_number(cli, "batch", 1, UINT32_MAX, &batch, error) ||
        !cli_number(cli, "max-failures", 0, UINT32_MAX, &max_failures, error) ||
        !cli_duration(cli, "pause", &pace.pause_ms, error))
        return FALSE;
    pace.canary = canary;
    pace.batch = batch;
    pace.max_failures = max_failures;
    Api__StartRolloutRequest request = API__START_ROLLOUT_REQUEST__INIT;
    request.region = cli_option(cli, "region");
    request.template_ = cli->operands[0];
    request.code = cli->operands[1];
    request.pace = &pace;
    request.idempotency_key = client_key(cli);
    return follow(cli, client_call(cli, "StartRollout", &request, error), ROLLOUT(COMPLETE), error);
}

static gboolean status(Cli *cli, GError **error)
{
    const Api__Rollout *rollout = get(cli, error);
    if (rollout && *rollout->problem && !cli->json)
        output_notice("it has halted: %s", rollout->problem);
    return rollout && show(cli, rollout);
}

/* The request names the rollout by its start time, so that a retry cannot undo a later rollout. */
static gboolean undo(Cli *cli, GError **error)
{
    const Api__Rollout *rollout = get(cli, error);
    if (!rollout)
        return FALSE;
    Api__UndoRolloutRequest request = API__UNDO_ROLLOUT_REQUEST__INIT;
    request.region = cli_option(cli, "region");
    request.template_ = rollout->template_;
    request.start_time_us = rollout->start_time_us;
    return follow(cli, client_call(cli, "UndoRollout", &request, error), ROLLOUT(ROLLED_BACK), error);
}

/* The two-word commands come first. Otherwise `rollout` would take their second word for a template's
 * name. */
const Command rollout_commands[] = {
    { .name = "rollout status",
      .operands = "TEMPLATE",
      .least = 1,
      .most = 1,
      .summary = "Show a template's last rollout",
      .run = status,
      .options = OPTIONS(REGION_OPTION) },
    { .name = "rollout undo",
      .operands = "TEMPLATE",
      .least = 1,
      .most = 1,
      .summary = "Take a template's last rollout back, finished or not",
      .run = undo,
      .options = OPTIONS({ "detach", NULL, "Do not wait for its end" }, REGION_OPTION) },
    { .name = "rollout",
      .operands = "TEMPLATE CODE@VERSION",
      .least = 2,
      .most = 2,
      .summary = "Swap a template's runners; hibernated ones follow when they wake",
      .run = start,
      .options =
          OPTIONS({ "canary", "N", "How many go first; any failure among them rolls back (1)" },
                  { "batch", "N", "How many are swapped at once after that (10)" },
                  { "max-failures", "N", "Roll back after more failures than this (0)" },
                  { "pause", "DURATION", "Let the canary and each batch run this long before judging them" },
                  { "detach", NULL, "Do not wait for its end" },
                  { "key", "KEY", "With the key of the last rollout, follow that one" }, REGION_OPTION) },
    { NULL },
};
