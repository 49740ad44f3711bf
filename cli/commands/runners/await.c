#include "cli/commands/runners/await.h"

#include "cli/commands/runners/log_reader.h"
#include "cli/commands/runners/runners.h"
#include "cli/shell/output.h"

#define CHECK_INTERVAL_MS 2000

typedef struct {
    Cli *cli;
    char *name;
    const char *reported;
} Watch;

/* Polls the runner for its problem. The log is not enough: the cause of a wait may have been logged before
 * the input was sent, or not at all. */
static void report_problems(void *arg)
{
    Watch *watch = arg;
    Api__GetRunnerRequest request = API__GET_RUNNER_REQUEST__INIT;
    request.name = watch->name;
    while (coro_sleep(CHECK_INTERVAL_MS)) {
        g_autoptr(Arena) arena = arena_new();
        g_autoptr(GError) ignored = NULL;
        const Api__Runner *runner = rpc_call(watch->cli->channel, "GetRunner", &request, 0, arena, &ignored);
        if (runner && *runner->problem && !g_str_equal(runner->problem, watch->reported)) {
            output_notice("still waiting for %s: %s (see `torpor log %s --kind system`)", runner->name,
                          runner->problem, runner->name);
            watch->reported = arena_strdup(watch->cli->arena, runner->problem);
        }
    }
}

static gboolean note_system_event(Cli *cli, char *name, const Api__Event *event, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    const char *what = event_field(event, "event", arena);
    if (g_str_equal(what, "restart")) {
        char *output = g_strchomp(arena_strdup(arena, event_field(event, "output", arena)));
        const char *last_line = strrchr(output, '\n');
        output_notice("the process of %s is restarted: %s%s%s", name, event_field(event, "cause", arena),
                      *output ? "; its last output: " : "", last_line ? last_line + 1 : output);
    } else if (g_str_equal(what, "recovered")) {
        output_notice("%s has lost its disk on %s, and goes on from its last snapshot", name,
                      event_field(event, "node", arena));
    } else if (g_str_equal(what, "failed")) {
        /* If the idempotency key was used before, the event may be an old one, so the runner's current
         * state decides. */
        const Api__Runner *runner = runner_fetch(cli, name, error);
        return runner && (runner->state != API__RUNNER_STATE__RUNNER_STATE_FAILED ||
                          fail(error, ERR_PRECONDITION,
                               "runner \"%s\" could not start: %s; its inputs wait for `torpor wake %s`",
                               name, runner->problem, name));
    }
    return TRUE;
}

static json_int_t event_number(const Api__Event *event, const char *key)
{
    g_autoptr(json_t) object = json_loadb((const char *)event->data.data, event->data.len, 0, NULL);
    return json_integer_value(json_object_get(object, key));
}

/* Output that has been printed cannot be taken back, so the user is told how much of it to disregard.
 * `printed` holds the log positions of the outputs that are still valid. */
static void note_interruption(const Cli *cli, const Api__Event *event, GArray *printed)
{
    uint64_t from_seq = event_number(event, "from_seq");
    guint kept = printed->len;
    while (kept && g_array_index(printed, uint64_t, kept - 1) >= from_seq)
        kept--;
    guint abandoned = printed->len - kept;
    g_array_set_size(printed, kept);
    if (abandoned && cli->json)
        output_result(cli, event_describe(event), NULL);
    if (abandoned)
        output_notice("input %" G_GUINT64_FORMAT
                      " was interrupted and starts again; disregard the last %u output%s above",
                      event->input, abandoned, abandoned == 1 ? "" : "s");
    else
        output_notice("input %" G_GUINT64_FORMAT " was interrupted and starts again", event->input);
}

gboolean await_input(Cli *cli, const AwaitedInput *awaited, InputOutcome *outcome, GError **error)
{
    Api__EventKind kinds[] = { API__EVENT_KIND__EVENT_KIND_DONE, API__EVENT_KIND__EVENT_KIND_SYSTEM,
                               API__EVENT_KIND__EVENT_KIND_OUTPUT };
    Api__ReadLogRequest request = API__READ_LOG_REQUEST__INIT;
    request.name = awaited->name;
    request.runner_id = awaited->runner_id;
    request.from_seq = awaited->from_seq;
    request.kinds = kinds;
    request.n_kinds = G_N_ELEMENTS(kinds) - !awaited->print_output;
    request.follow = TRUE;
    Watch watch = { .cli = cli, .name = awaited->name, .reported = "" };
    g_autoptr(Coro) watcher = coro_start(report_problems, &watch);
    g_autoptr(EventReader) reader = event_reader_new(cli, &request);
    g_autoptr(GArray) printed = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    progress_begin("Waiting for %s", awaited->name);

    for (const Api__Event *event; (event = event_reader_next(reader, error));) {
        if (event->kind == API__EVENT_KIND__EVENT_KIND_SYSTEM) {
            if (event->input == awaited->input &&
                g_str_equal(event_field(event, "event", cli->arena), "interrupted"))
                note_interruption(cli, event, printed);
            else if (!note_system_event(cli, awaited->name, event, error))
                return FALSE;
        } else if (event->input != awaited->input) {
            continue;
        } else if (event->kind == API__EVENT_KIND__EVENT_KIND_DONE) {
            *outcome = (InputOutcome){ .status = event_field(event, "status", cli->arena),
                                       .error = event_field(event, "error", cli->arena),
                                       .exit_status = (int)event_number(event, "exit") };
            return TRUE;
        } else {
            g_array_append_vals(printed, &event->seq, 1);
            if (cli->json)
                output_result(cli, event_describe(event), NULL);
            else
                output_payload(event->data);
        }
    }
    return !*error && fail(error, ERR_INTERNAL, "the log has ended before the input");
}
