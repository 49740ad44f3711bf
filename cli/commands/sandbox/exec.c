/* The commands that run, list and kill processes in a runner. */
#include <signal.h>

#include "cli/commands/sandbox/console.h"
#include "cli/commands/shared/commands.h"
#include "cli/shell/output.h"
#include "cli/shell/terminal.h"
#include "common/base/text.h"

static gboolean read_variables(Cli *cli, Api__ExecStart *start, GError **error)
{
    for (char *const *option = cli_options(cli, "env"); *option; option++) {
        Api__ExecStart__EnvEntry *entry = message_new(cli->arena, &api__exec_start__env_entry__descriptor);
        if (!cli_pair(cli, "env", *option, &entry->key, &entry->value, error))
            return FALSE;
        message_append(cli->arena, start, env, entry);
    }
    return TRUE;
}

static gboolean start_once(Cli *cli, const Api__ExecRequest *request, GError **error)
{
    g_autoptr(RpcCall) call = rpc_open(cli->channel, "Exec", request, 0);
    return client_receive(cli, call, error) != NULL;
}

static gboolean check_id_is_free(Cli *cli, const Api__ExecStart *start, GError **error)
{
    Api__ListCommandsRequest request = API__LIST_COMMANDS_REQUEST__INIT;
    request.name = start->name;
    const Api__ListCommandsResponse *response = client_call(cli, "ListCommands", &request, error);
    for (size_t i = 0; response && i < response->n_commands; i++)
        if (g_str_equal(response->commands[i]->id, start->id))
            return fail(error, ERR_EXISTS, "there is a command \"%s\" already", start->id);
    return response != NULL;
}

/* The id keeps a repeated request from starting the command twice. If a repeat finds the id taken, an earlier
 * attempt has succeeded, provided that the id was free before the first. */
static gboolean start_detached(Cli *cli, const Api__ExecRequest *request, GError **error)
{
    Api__ExecStart *start = request->start;
    Retry retry = { 0 };
    if (!*start->id)
        start->id = arena_printf(cli->arena, "%08x", g_random_int());
    else if (!check_id_is_free(cli, start, error))
        return FALSE;
    if (!client_connect(cli, error))
        return FALSE;
    progress_begin("Waking %s", start->name);
    while (!start_once(cli, request, error) && client_retry(&retry, error))
        ;
    if (retry.deadline && error_is(*error, ERR_EXISTS))
        g_clear_error(error);
    if (!*error)
        output_result(cli, json_pack("{ss ss}", "name", start->name, "id", start->id), start->id);
    return !*error;
}

static gboolean exec(Cli *cli, GError **error)
{
    Api__TerminalSize size = terminal_size();
    Api__ExecStart start = API__EXEC_START__INIT;
    start.name = cli->operands[0];
    start.command = cli->operands + 1;
    start.n_command = cli->operand_count - 1;
    start.folder = cli_option(cli, "workdir");
    start.user = cli_option(cli, "user");
    start.id = cli_option(cli, "id");
    start.terminal = cli_flag(cli, "tty") ? &size : NULL;
    start.detached = cli_flag(cli, "detach");
    start.keep_stdin = start.detached && cli_flag(cli, "interactive");
    Api__ExecRequest request = API__EXEC_REQUEST__INIT;
    request.message_case = API__EXEC_REQUEST__MESSAGE_START;
    request.start = &start;
    return cli_positive_duration(cli, "timeout", &start.timeout_ms, error) &&
           read_variables(cli, &start, error) &&
           (start.detached ? start_detached : console_run)(cli, &request, error);
}

static gboolean attach(Cli *cli, GError **error)
{
    Api__ExecAttach wanted = API__EXEC_ATTACH__INIT;
    wanted.name = cli->operands[0];
    wanted.id = cli->operands[1];
    wanted.from_case =
        *cli_options(cli, "from") ? API__EXEC_ATTACH__FROM_OFFSET : API__EXEC_ATTACH__FROM__NOT_SET;
    Api__ExecRequest request = API__EXEC_REQUEST__INIT;
    request.message_case = API__EXEC_REQUEST__MESSAGE_ATTACH;
    request.attach = &wanted;
    return cli_number(cli, "from", 0, INT64_MAX, &wanted.offset, error) && console_run(cli, &request, error);
}

static json_t *describe(const Api__Command *command)
{
    const Api__ExecExit *exit = command->exit;
    const Api__ServiceFailure *failure = command->failure;
    json_t *row = json_pack(
        "{ss ss ss so* so* so* so sI sI so}", "id", command->id, "kind",
        command->service    ? "service"
        : command->detached ? "detached"
                            : "attached",
        "state", exit ? "ended" : "running", "status", exit ? json_integer(exit->status) : NULL, "timed_out",
        exit ? json_boolean(exit->timed_out) : NULL, "out_of_memory",
        exit ? json_boolean(exit->out_of_memory) : NULL, "started", json_time(command->start_time_us),
        "first_offset", (json_int_t)command->first_offset, "end_offset", (json_int_t)command->end_offset,
        "command", json_texts(command->command, command->n_command));
    if (failure)
        json_object_update_new(row, json_pack("{ss si sI ss}", "state", "failing", "status", failure->status,
                                              "failures", (json_int_t)failure->count, "last_output",
                                              g_strchomp(failure->output)));
    return row;
}

static gboolean list(Cli *cli, GError **error)
{
    Api__ListCommandsRequest request = API__LIST_COMMANDS_REQUEST__INIT;
    request.name = cli->operands[0];
    const Api__ListCommandsResponse *response = client_call(cli, "ListCommands", &request, error);
    gboolean any_fails = FALSE;
    for (size_t i = 0; response && i < response->n_commands; i++)
        any_fails |= response->commands[i]->failure != NULL;
    g_autoptr(Table) table = table_new(cli, any_fails ? "id kind state status started command last_output"
                                                      : "id kind state status started command");
    for (size_t i = 0; response && i < response->n_commands; i++)
        table_add(table, describe(response->commands[i]));
    return response && table_print(table);
}

static gboolean parse_signal(const char *text, uint32_t *number, GError **error)
{
    const char *name = g_ascii_strncasecmp(text, "SIG", strlen("SIG")) == 0 ? text + strlen("SIG") : text;
    guint64 found = 0;
    g_ascii_string_to_unsigned(text, 10, 1, NSIG - 1, &found, NULL);
    for (int known = 1; known < NSIG; known++)
        if (sigabbrev_np(known) && g_ascii_strcasecmp(sigabbrev_np(known), name) == 0)
            found = known;
    *number = found;
    return found || fail(error, ERR_INVALID, "--signal: \"%s\" is not a signal, such as TERM or 15", text);
}

static gboolean kill_command(Cli *cli, GError **error)
{
    Api__KillCommandRequest request = API__KILL_COMMAND_REQUEST__INIT;
    request.name = cli->operands[0];
    request.id = cli->operands[1];
    request.signal = SIGKILL;
    if (*cli_options(cli, "signal") && !parse_signal(cli_option(cli, "signal"), &request.signal, error))
        return FALSE;
    const Api__KillCommandResponse *response = client_call(cli, "KillCommand", &request, error);
    if (!response)
        return FALSE;
    if (response->had_ended)
        output_notice("command %s had ended; anything that it has left in the background goes on",
                      request.id);
    output_result(
        cli, json_pack("{ss ss si}", "name", request.name, "id", request.id, "signal", (int)request.signal),
        NULL);
    return TRUE;
}

const Command exec_commands[] = {
    { .name = "exec",
      .operands = "NAME -- COMMAND...",
      .least = 2,
      .most = SIZE_MAX,
      .summary = "Run a command in /workspace, and exit with its status",
      .run = exec,
      .options =
          OPTIONS({ "interactive", NULL, "Pass stdin on to the command; with -d, keep that open for `attach`",
                    .letter = 'i' },
                  { "tty", NULL, "Give it a terminal", .letter = 't' },
                  { "detach", NULL, "Print its id, and leave it running", .letter = 'd' },
                  { "env", "NAME=VALUE", "Set a variable; may be repeated", .letter = 'e' },
                  { "workdir", "FOLDER", "Start it there", .letter = 'w' },
                  { "user", "USER[:GROUP]", "Run it as this user", .letter = 'u' },
                  { "timeout", "DURATION", "After this long, kill it and all that it has started" },
                  { "id", "ID", "A name for it" }),
      .failure_status = STATUS_TORPOR_FAILED },
    { .name = "ps",
      .operands = "NAME",
      .least = 1,
      .most = 1,
      .summary = "List a runner's commands and services",
      .run = list },
    { .name = "attach",
      .operands = "NAME ID",
      .least = 2,
      .most = 2,
      .summary = "Follow a detached command's output, and exit with its status",
      .run = attach,
      .options =
          OPTIONS({ "from", "OFFSET", "Leave out this many bytes" },
                  { "interactive", NULL, "Pass stdin on; on a terminal, Ctrl-] leaves", .letter = 'i' }),
      .failure_status = STATUS_TORPOR_FAILED },
    { .name = "kill",
      .operands = "NAME ID",
      .least = 2,
      .most = 2,
      .summary = "Kill a command and all that it has started",
      .run = kill_command,
      .options = OPTIONS({ "signal", "SIGNAL", "Send its process group this instead", .letter = 's' }) },
    { NULL },
};
