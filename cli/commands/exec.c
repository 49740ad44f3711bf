#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "cli/commands/commands.h"
#include "cli/shell/client.h"
#include "cli/shell/output.h"

/* As `docker run` and `env` have it. */
#define STATUS_TORPOR_FAILED 125

typedef struct {
    RpcCall *call;
    ssize_t size;
    uint8_t data[64 * 1024];
} Input;

static gboolean read_stdin(void *arg, GError **error)
{
    Input *input = arg;
    while ((input->size = read(STDIN_FILENO, input->data, sizeof input->data)) < 0) {
        if (errno != EAGAIN && errno != EINTR)
            return fail_errno(error, "read stdin");
        poll(&(struct pollfd){ STDIN_FILENO, POLLIN }, 1, -1);
    }
    return TRUE;
}

/* It is never joined, since a terminal may have nothing to say until long after the command has ended. */
static void relay_stdin(void *arg)
{
    Input *input = arg;
    Api__ExecRequest request = API__EXEC_REQUEST__INIT;
    request.message_case = API__EXEC_REQUEST__MESSAGE_STDIN;
    g_autoptr(GError) error = NULL;
    while (loop_offload(read_stdin, input, &error) && input->size) {
        request.stdin = (Binary){ input->size, input->data };
        if (!rpc_send(input->call, &request, NULL))
            return;
    }
    if (error) { /* Leaving cancels the call, so that the command does not take the input for complete. */
        output_notice("%s", error->message);
        loop_exit(STATUS_TORPOR_FAILED);
    }
    rpc_close_send(input->call);
}

static void note_exit(Cli *cli, const Api__ExecExit *exit)
{
    if (exit->timed_out)
        output_notice("the command was killed at its timeout of %s", cli_option(cli, "timeout"));
    cli->status = exit->status;
}

static void show_output(const Cli *cli, int fd, Binary data)
{
    if (cli->json)
        output_result(cli,
                      json_with_payload(json_pack("{ss}", "kind", fd == STDOUT_FILENO ? "stdout" : "stderr"),
                                        data, SIZE_MAX),
                      NULL);
    else
        output_bytes(fd, data.data, data.len);
}

static gboolean relay_output(Cli *cli, RpcCall *call, GError **error)
{
    for (;;) {
        g_autoptr(Arena) arena = arena_new();
        const Api__ExecResponse *response = rpc_receive(call, arena, error);
        if (!response)
            return !*error && fail(error, ERR_INTERNAL, "the call has ended without the command's status");
        progress_end();
        if (response->message_case == API__EXEC_RESPONSE__MESSAGE_STDOUT) {
            show_output(cli, STDOUT_FILENO, response->stdout);
        } else if (response->message_case == API__EXEC_RESPONSE__MESSAGE_STDERR) {
            show_output(cli, STDERR_FILENO, response->stderr);
        } else if (response->message_case == API__EXEC_RESPONSE__MESSAGE_EXIT) {
            note_exit(cli, response->exit);
            output_result(cli,
                          json_pack("{ss si sb}", "kind", "exit", "status", response->exit->status,
                                    "timed_out", response->exit->timed_out),
                          NULL);
            return TRUE;
        }
    }
}

/* Never repeated: a command that may have started must not run twice. */
static gboolean exec(Cli *cli, GError **error)
{
    static Input input;
    Api__ExecStart start = API__EXEC_START__INIT;
    start.name = cli->operands[0];
    start.command = cli->operands + 1;
    start.n_command = cli->operand_count - 1;
    Api__ExecRequest request = API__EXEC_REQUEST__INIT;
    request.message_case = API__EXEC_REQUEST__MESSAGE_START;
    request.start = &start;
    if (!cli_duration(cli, "timeout", &start.timeout_ms, error) || !client_get_runner(cli, start.name, error))
        return FALSE;

    progress_begin("Waking %s", start.name);
    input.call = rpc_open(cli->channel, "Exec", NULL, 0);
    if (rpc_send(input.call, &request, NULL) && cli_flag(cli, "interactive"))
        coro_spawn(relay_stdin, &input);
    else
        rpc_close_send(input.call);
    return relay_output(cli, input.call, error);
}

const Command exec_commands[] = {
    { "exec", "NAME -- COMMAND...", 2, SIZE_MAX, "Run a command in /workspace, and exit with its status",
      exec,
      OPTIONS({ "interactive", NULL, "Pass stdin on to the command", 'i' },
              { "timeout", "DURATION", "Kill the command after this long" }),
      STATUS_TORPOR_FAILED },
    { NULL },
};
