#include "cli/commands/runners/timers.h"

#include <inttypes.h>

#include "cli/commands/shared/commands.h"
#include "cli/shell/output.h"
#include "common/base/text.h"

static json_t *describe(const Api__Timer *timer)
{
    g_autofree char *every = timer->every_ms ? duration_format(timer->every_ms) : g_strdup(""),
                    *data = text_printable(timer->data.data, timer->data.len);
    return json_pack("{sI so ss sI sI ss}", "id", (json_int_t)timer->id, "due", json_time(timer->due_time_us),
                     "every", every, "every_ms", (json_int_t)timer->every_ms, "size_bytes",
                     (json_int_t)timer->size_bytes, "data", data);
}

gboolean send_later(Cli *cli, Binary data, GError **error)
{
    Api__CreateTimerRequest request = API__CREATE_TIMER_REQUEST__INIT;
    request.name = cli->operands[0];
    request.data = data;
    request.idempotency_key = client_key(cli);
    if (cli_flag(cli, "wait"))
        return fail(error, ERR_INVALID, "--wait cannot go with a timer; use `torpor log %s --follow`",
                    request.name);
    if (!cli_duration(cli, "after", &request.after_ms, error) ||
        !cli_duration(cli, "every", &request.every_ms, error))
        return FALSE;
    if (*cli_options(cli, "every") && !request.every_ms)
        return fail(error, ERR_INVALID, "--every must be at least 100ms");
    if (*cli_options(cli, "after"))
        request.after_ms = MAX(request.after_ms, 1);
    const Api__Timer *timer = client_call(cli, "CreateTimer", &request, error);
    if (timer)
        output_result(cli, describe(timer), arena_printf(cli->arena, "%" PRIu64, timer->id));
    return timer != NULL;
}

static gboolean list(Cli *cli, GError **error)
{
    Api__ListTimersRequest request = API__LIST_TIMERS_REQUEST__INIT;
    request.name = cli->operands[0];
    const Api__ListTimersResponse *response = client_call(cli, "ListTimers", &request, error);
    if (!response)
        return FALSE;
    g_autoptr(Table) table = table_new(cli, "id due every size_bytes data");
    for (size_t i = 0; i < response->n_timers; i++)
        table_add(table, describe(response->timers[i]));
    return table_print(table);
}

static gboolean destroy(Cli *cli, GError **error)
{
    Api__DeleteTimerRequest request = API__DELETE_TIMER_REQUEST__INIT;
    request.name = cli->operands[0];
    if (!cli_id(cli->operands[1], "timer", &request.id, error) ||
        !client_call(cli, "DeleteTimer", &request, error))
        return FALSE;
    output_result(cli, json_pack("{sI sb}", "id", (json_int_t)request.id, "deleted", TRUE), NULL);
    return TRUE;
}

const Command timer_commands[] = {
    { .name = "timer list",
      .operands = "NAME",
      .least = 1,
      .most = 1,
      .summary = "List a runner's timers",
      .run = list },
    { .name = "timer delete",
      .operands = "NAME ID",
      .least = 2,
      .most = 2,
      .summary = "Delete a timer",
      .run = destroy },
    { NULL },
};
