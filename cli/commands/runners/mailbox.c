/* The commands for a runner's inbox and log. */
#include <inttypes.h>
#include <unistd.h>

#include "cli/commands/runners/await.h"
#include "cli/commands/runners/log_reader.h"
#include "cli/commands/runners/runners.h"
#include "cli/commands/runners/timers.h"
#include "cli/commands/shared/commands.h"
#include "cli/shell/output.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "proto/limits.h"

#define LOG_ROW "%6s  %-27s  %-10s  %5s  %s"

static GBytes *read_payload(const Cli *cli, GError **error)
{
    const char *path = cli_option(cli, "file"), *text = cli->operand_count > 1 ? cli->operands[1] : NULL;
    if (text ? *path : !*path && isatty(STDIN_FILENO)) {
        error_set(error, ERR_INVALID, "give the message in one way: as TEXT, with --file, or on stdin");
        return NULL;
    }
    if (text)
        return g_bytes_new_static(text, strlen(text));
    if (*path && !g_str_equal(path, "-"))
        return file_read(path, LIMIT_PAYLOAD_BYTES, error);
    return fd_read_to_end(STDIN_FILENO, "stdin", LIMIT_PAYLOAD_BYTES, error);
}

static gboolean await_reply(Cli *cli, const Api__SendResponse *sent, GError **error)
{
    char *name = cli->operands[0];
    InputOutcome outcome;
    if (!await_input(cli,
                     &(AwaitedInput){ .name = name,
                                      .runner_id = sent->runner_id,
                                      .input = sent->input,
                                      .from_seq = sent->from_seq,
                                      .print_output = TRUE },
                     &outcome, error))
        return fail_in(error, "input %" PRIu64 " was accepted, but: ", sent->input);
    if (g_str_equal(outcome.status, "failed"))
        return fail(error, ERR_ABORTED, "input %" PRIu64 " has failed: %s; see `torpor output %s`",
                    sent->input, outcome.error, name);
    if (g_str_equal(outcome.status, "set_aside"))
        return fail(error, ERR_ABORTED,
                    "input %" PRIu64 " was set aside, as it keeps crashing the runner; see `torpor log %s "
                    "--kind system`",
                    sent->input, name);
    if (!g_str_equal(outcome.status, "handled"))
        return fail(error, ERR_ABORTED, "input %" PRIu64 " was %s", sent->input, outcome.status);
    cli->status = outcome.exit_status;
    if (outcome.exit_status)
        output_notice("the command has exited with status %d; `torpor output %s` has its stderr",
                      outcome.exit_status, name);
    return TRUE;
}

static gboolean send_input(Cli *cli, GError **error)
{
    g_autoptr(GBytes) payload = read_payload(cli, error);
    if (!payload)
        return FALSE;
    if (*cli_options(cli, "after") || *cli_options(cli, "every"))
        return send_later(cli, binary_from_bytes(payload), error);
    Api__SendRequest request = API__SEND_REQUEST__INIT;
    request.name = cli->operands[0];
    request.data = binary_from_bytes(payload);
    request.idempotency_key = client_key(cli);
    request.key_is_brief = !*cli_option(cli, "key");
    const Api__SendResponse *sent = client_call(cli, "Send", &request, error);
    if (!sent)
        return FALSE;
    if (cli_flag(cli, "wait"))
        return await_reply(cli, sent, error);
    output_result(cli,
                  json_pack("{sI sI sb}", "input", (json_int_t)sent->input, "from_seq",
                            (json_int_t)sent->from_seq, "duplicate",
                            sent->duplicate && *cli_option(cli, "key")),
                  arena_printf(cli->arena, "%" PRIu64, sent->input));
    return TRUE;
}

/* The call is never retried, because a second request to cancel the current input could hit the next one. */
static gboolean cancel_input(Cli *cli, GError **error)
{
    Api__CancelRequest request = API__CANCEL_REQUEST__INIT;
    request.name = cli->operands[0];
    if (!cli_number(cli, "input", 1, INT64_MAX, &request.input, error) ||
        !runner_fetch(cli, request.name, error))
        return FALSE;
    const Api__CancelResponse *hit = rpc_call(cli->channel, "Cancel", &request, 0, cli->arena, error);
    InputOutcome outcome;
    if (!hit || !await_input(cli,
                             &(AwaitedInput){ .name = request.name,
                                              .runner_id = hit->runner_id,
                                              .input = hit->input,
                                              .from_seq = hit->from_seq },
                             &outcome, error))
        return FALSE;
    output_result(cli, json_pack("{sI ss}", "input", (json_int_t)hit->input, "status", outcome.status),
                  arena_printf(cli->arena, "%" PRIu64, hit->input));
    return TRUE;
}

static gboolean parse_kinds(const Cli *cli, Api__ReadLogRequest *request, GError **error)
{
    char *const *words = cli_options(cli, "kind");
    request->n_kinds = g_strv_length((char **)words);
    request->kinds = arena_array(cli->arena, Api__EventKind, request->n_kinds);
    for (size_t i = 0; i < request->n_kinds; i++) {
        int kind = enum_from_word(&api__event_kind__descriptor, words[i]);
        if (kind <= 0)
            return fail(error, ERR_INVALID,
                        "--kind: \"%s\" is not one of checkpoint, delta, output, input, done and system",
                        words[i]);
        request->kinds[i] = kind;
    }
    return TRUE;
}

static void print_event(const Cli *cli, const Api__Event *event)
{
    if (cli->json) {
        output_result(cli, event_describe(event), NULL);
        return;
    }
    g_autoptr(Arena) arena = arena_new();
    g_autofree char *time = time_format(event->time_us);
    g_autofree char *data = text_printable(event->data.data, event->data.len);
    output_result(cli, NULL,
                  arena_printf(arena, LOG_ROW, arena_printf(arena, "%" PRIu64, event->seq), time,
                               enum_word(&api__event_kind__descriptor, event->kind),
                               event->input ? arena_printf(arena, "%" PRIu64, event->input) : "-", data));
}

static gboolean show_log(Cli *cli, GError **error)
{
    uint64_t tail = 0;
    Api__ReadLogRequest request = API__READ_LOG_REQUEST__INIT;
    if (!cli_number(cli, "from", 0, INT64_MAX, &request.from_seq, error) ||
        !cli_number(cli, "tail", 0, UINT32_MAX, &tail, error) || !parse_kinds(cli, &request, error))
        return FALSE;
    const Api__Runner *runner = runner_fetch(cli, cli->operands[0], error);
    if (!runner)
        return FALSE;
    request.name = cli->operands[0];
    request.runner_id = runner->id;
    request.tail = tail;
    request.follow = cli_flag(cli, "follow");
    if (!tail && *cli_options(cli, "tail"))
        request.from_seq = MAX(request.from_seq, runner->log_seq + 1);

    if (!cli->json)
        output_result(cli, NULL, arena_printf(cli->arena, LOG_ROW, "SEQ", "TIME", "KIND", "INPUT", "DATA"));
    g_autoptr(EventReader) reader = event_reader_new(cli, &request);
    for (const Api__Event *event; (event = event_reader_next(reader, error));)
        print_event(cli, event);
    return !*error;
}

const Command mailbox_commands[] = {
    { .name = "send",
      .operands = "NAME [TEXT]",
      .least = 1,
      .most = 2,
      .summary = "Append an input to a runner's inbox, and print its number",
      .run = send_input,
      .options =
          OPTIONS({ "file", "FILE", "Send this file; with neither it nor TEXT, stdin" },
                  { "key", "KEY", "For 24 hours, sending again with this key appends nothing" },
                  { "after", "DURATION", "Send it only then, and print the timer's id" },
                  { "every", "DURATION", "Send it again and again, and print the timer's id" },
                  { "wait", NULL, "Print the input's output instead, and fail unless it is handled" }) },
    { .name = "cancel",
      .operands = "NAME",
      .least = 1,
      .most = 1,
      .summary = "Stop the current input, or drop a waiting one",
      .run = cancel_input,
      .options = OPTIONS({ "input", "N", "This input, and not the oldest" }) },
    { .name = "log",
      .operands = "NAME",
      .least = 1,
      .most = 1,
      .summary = "Print a runner's log",
      .run = show_log,
      .options = OPTIONS(
          { "from", "SEQ", "Start at this position" }, { "tail", "N", "Only the last N events" },
          { "kind", "KIND", "Only checkpoint, delta, output, input, done or system; may be repeated" },
          { "follow", NULL, "Wait for more at the end", .letter = 'f' }) },
    { NULL },
};
