#include "cli/commands/sandbox/console.h"

#include <poll.h>
#include <signal.h>
#include <unistd.h>

#include "cli/commands/runners/runners.h"
#include "cli/shell/output.h"
#include "cli/shell/terminal.h"
#include "common/loop/sync.h"

/* Ctrl-], as in telnet. */
#define LEAVE_KEY 0x1d
#define RECONNECT_TIMEOUT_MS 30000

/* The state is static, because a signal handler can need it at any time. */
static struct {
    Cli *cli;
    char *name, *id; /* `id` is NULL until the command has started. */
    gboolean attaches, has_terminal, is_raw, was_interrupted;
    uint64_t offset;
    RpcCall *call;
    Lock sending;
    ssize_t size;
    uint8_t input[64 * 1024];
} console;

static G_GNUC_NORETURN void leave(int status)
{
    progress_end();
    terminal_restore();
    loop_exit(status);
}

static gboolean send_request(const Api__ExecRequest *request)
{
    g_autoptr(Held) held = lock_take(&console.sending);
    return client_send(console.call, request);
}

static void end_stdin(void)
{
    Api__ExecRequest request = API__EXEC_REQUEST__INIT;
    request.message_case = API__EXEC_REQUEST__MESSAGE_END_STDIN;
    request.end_stdin = TRUE;
    send_request(&request);
}

static gboolean read_stdin(void *unused, GError **error)
{
    while ((console.size = read(STDIN_FILENO, console.input, sizeof console.input)) < 0) {
        if (errno != EAGAIN && errno != EINTR)
            return fail_errno(error, "read stdin");
        poll(&(struct pollfd){ .fd = STDIN_FILENO, .events = POLLIN }, 1, -1);
    }
    return TRUE;
}

/* This coroutine is never joined, because a read from a terminal may block until long after the command
 * has ended. */
static void relay_stdin(void *unused)
{
    Api__ExecRequest request = API__EXEC_REQUEST__INIT;
    request.message_case = API__EXEC_REQUEST__MESSAGE_STDIN;
    g_autoptr(GError) error = NULL;
    while (loop_offload(read_stdin, NULL, &error) && console.size) {
        if (console.attaches && console.is_raw && console.size == 1 && *console.input == LEAVE_KEY)
            leave(EXIT_SUCCESS);
        request.stdin = (Binary){ console.size, console.input };
        if (!send_request(&request))
            return;
    }
    /* Exiting cancels the call, so the command does not mistake its truncated input for complete. */
    if (error) {
        output_notice("%s", error->message);
        leave(STATUS_TORPOR_FAILED);
    }
    end_stdin();
}

static void resize(void *unused)
{
    Api__TerminalSize size = terminal_size();
    Api__ExecRequest request = API__EXEC_REQUEST__INIT;
    request.message_case = API__EXEC_REQUEST__MESSAGE_RESIZE;
    request.resize = &size;
    if (console.has_terminal && size.rows)
        send_request(&request);
}

/* The signal goes in a call of its own, because the Exec call may be blocked behind stdin. A second signal
 * ends this process, and with it the command. */
static void pass_signal_on(void *number)
{
    Api__KillCommandRequest request = API__KILL_COMMAND_REQUEST__INIT;
    request.name = console.name;
    request.id = console.id;
    request.signal = *(const int *)number;
    if (!console.id || console.attaches || console.was_interrupted)
        leave(128 + (int)request.signal);
    console.was_interrupted = TRUE;
    g_autoptr(GError) error = NULL;
    if (!client_call(console.cli, "KillCommand", &request, &error) && !error_is(error, ERR_NOT_FOUND))
        leave(128 + (int)request.signal);
}

static void take_start(const Api__ExecResponse *response, gboolean is_from_oldest)
{
    if (console.id)
        return;
    console.id = arena_strdup(console.cli->arena, response->id);
    console.has_terminal = response->has_terminal;
    if (is_from_oldest && response->offset)
        output_notice("the first %" G_GUINT64_FORMAT " bytes of the output are no longer kept",
                      response->offset);
    if (console.attaches)
        coro_spawn(resize, NULL);
    if (cli_flag(console.cli, "interactive")) {
        console.is_raw = console.has_terminal && terminal_make_raw();
        coro_spawn(relay_stdin, NULL);
    }
}

static void show(json_t *row)
{
    if (console.attaches)
        json_object_set_new(row, "offset", json_integer((json_int_t)console.offset));
    output_result(console.cli, row, NULL);
}

typedef struct {
    int fd;
    Binary data;
} Output;

/* Runs on another thread, so that signals are still handled while the reader of the output is slow. */
static gboolean write_output(void *arg, GError **error)
{
    const Output *output = arg;
    output_bytes(output->fd, output->data.data, output->data.len);
    return TRUE;
}

static void show_output(int fd, Binary data)
{
    g_autoptr(GError) ignored = NULL;
    if (console.cli->json)
        show(json_with_payload(json_pack("{ss}", "kind", fd == STDOUT_FILENO ? "stdout" : "stderr"), data,
                               SIZE_MAX));
    else
        loop_offload(write_output, &(Output){ .fd = fd, .data = data }, &ignored);
    console.offset += data.len;
}

static void show_exit(const Api__ExecExit *exit)
{
    terminal_restore();
    if (exit->timed_out)
        output_notice("the command was killed at its timeout");
    if (exit->out_of_memory)
        output_notice("out of memory: a process was killed at the runner's limit; see resources.memory in "
                      "its template");
    console.cli->status = exit->status;
    show(json_pack("{ss si sb sb}", "kind", "exit", "status", exit->status, "timed_out", exit->timed_out,
                   "out_of_memory", exit->out_of_memory));
}

static gboolean relay_output(const Api__ExecRequest *first, Retry *retry, GError **error)
{
    for (;;) {
        g_autoptr(Arena) arena = arena_new();
        const Api__ExecResponse *response = rpc_receive(console.call, arena, error);
        if (!response)
            return !*error && fail(error, ERR_INTERNAL, "the call has ended without the command's status");
        progress_end();
        *retry = (Retry){ .timeout_ms = RECONNECT_TIMEOUT_MS };
        console.offset = response->offset;
        if (response->message_case == API__EXEC_RESPONSE__MESSAGE_STARTED) {
            take_start(response, console.attaches && !first->attach->from_case);
        } else if (response->message_case == API__EXEC_RESPONSE__MESSAGE_STDOUT) {
            show_output(STDOUT_FILENO, response->stdout);
        } else if (response->message_case == API__EXEC_RESPONSE__MESSAGE_STDERR) {
            show_output(STDERR_FILENO, response->stderr);
        } else if (response->message_case == API__EXEC_RESPONSE__MESSAGE_EXIT) {
            show_exit(response->exit);
            return TRUE;
        }
    }
}

static void open_call(const Api__ExecRequest *first)
{
    g_autoptr(Held) held = lock_take(&console.sending);
    g_clear_pointer(&console.call, rpc_call_free);
    console.call = rpc_open(console.cli->channel, "Exec", NULL, 0);
    client_send(console.call, first);
}

/* A start is never retried, because the command must not run twice. An attach that has forwarded stdin is
 * not retried either, because some of that input may be lost. */
gboolean console_run(Cli *cli, const Api__ExecRequest *first, GError **error)
{
    static const int passed[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT };
    console.cli = cli;
    console.attaches = first->message_case == API__EXEC_REQUEST__MESSAGE_ATTACH;
    console.name = console.attaches ? first->attach->name : first->start->name;
    gboolean is_interactive = cli_flag(cli, "interactive");
    if (!runner_fetch(cli, console.name, error))
        return FALSE;
    for (size_t i = 0; i < G_N_ELEMENTS(passed); i++)
        loop_on_signal(passed[i], pass_signal_on, (void *)&passed[i]);
    loop_on_signal(SIGWINCH, resize, NULL);

    progress_begin("Waking %s", console.name);
    for (Retry retry = { 0 };;) {
        open_call(first);
        /* On a terminal, the end of stdin would arrive as a Ctrl-D that nobody has pressed. */
        if (!console.attaches && !is_interactive && !first->start->terminal)
            end_stdin();
        if (relay_output(first, &retry, error))
            return TRUE;
        if (!console.attaches || (console.id && is_interactive) || !client_retry(&retry, error))
            return FALSE;
        if (console.id) {
            first->attach->from_case = API__EXEC_ATTACH__FROM_OFFSET;
            first->attach->offset = console.offset;
        }
    }
}
