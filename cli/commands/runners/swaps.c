/* The commands that swap and pin the code of one runner, and show its output. */
#include "cli/commands/runners/runners.h"
#include "cli/commands/shared/commands.h"
#include "cli/shell/output.h"

static gboolean swap_to(Cli *cli, gboolean pin, GError **error)
{
    Api__SwapRunnerRequest request = API__SWAP_RUNNER_REQUEST__INIT;
    request.name = cli->operands[0];
    request.code = cli->operands[1];
    request.pin = pin;
    progress_begin("Swapping %s to %s", request.name, request.code);
    return read_wait_options(cli, &request.force, &request.deadline_ms, error) &&
           call_and_show_runner(cli, "SwapRunner", &request, error);
}

static gboolean set_pinned(Cli *cli, gboolean pinned, GError **error)
{
    Api__PinRunnerRequest request = API__PIN_RUNNER_REQUEST__INIT;
    request.name = cli->operands[0];
    request.pinned = pinned;
    return call_and_show_runner(cli, "PinRunner", &request, error);
}

static gboolean swap(Cli *cli, GError **error)
{
    return swap_to(cli, FALSE, error);
}

static gboolean pin(Cli *cli, GError **error)
{
    return (cli->operand_count == 2 ? swap_to : set_pinned)(cli, TRUE, error);
}

static gboolean unpin(Cli *cli, GError **error)
{
    return set_pinned(cli, FALSE, error);
}

static gboolean show_output(Cli *cli, GError **error)
{
    Api__ReadOutputRequest request = API__READ_OUTPUT_REQUEST__INIT;
    request.name = cli->operands[0];
    const Api__ReadOutputResponse *response = client_call(cli, "ReadOutput", &request, error);
    if (!response)
        return FALSE;
    Binary data = response->data;
    if (cli->json)
        output_result(cli, json_with_payload(json_pack("{ss}", "name", request.name), data, SIZE_MAX), NULL);
    else if (data.len)
        output_payload((Binary){ data.len - (data.data[data.len - 1] == '\n'), data.data });
    return TRUE;
}

const Command swap_commands[] = {
    { .name = "swap",
      .operands = "NAME CODE@VERSION",
      .least = 2,
      .most = 2,
      .summary = "Replace a runner's code; if that fails, the old code goes on",
      .run = swap,
      .options = OPTIONS(WAIT_OPTIONS) },
    { .name = "pin",
      .operands = "NAME [CODE@VERSION]",
      .least = 1,
      .most = 2,
      .summary = "Keep rollouts from a runner, after swapping it if code is named",
      .run = pin,
      .options = OPTIONS(WAIT_OPTIONS) },
    { .name = "unpin",
      .operands = "NAME",
      .least = 1,
      .most = 1,
      .summary = "Let a runner follow rollouts again, from its next wake",
      .run = unpin },
    { .name = "output",
      .operands = "NAME",
      .least = 1,
      .most = 1,
      .summary = "Print the stdout and stderr of a runner's processes",
      .run = show_output },
    { NULL },
};
