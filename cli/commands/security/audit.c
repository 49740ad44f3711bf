/* `torpor audit` and `torpor usage`. */
#include "cli/commands/shared/commands.h"
#include "cli/commands/shared/describe.h"
#include "cli/commands/shared/regional_stream.h"
#include "cli/commands/shared/regions.h"
#include "cli/shell/output.h"
#include "common/base/text.h"

#define AUDIT_ROW "%-27s  %-16s  %-7s  %-7s  %-28s  %s"
#define FILTER_OPTIONS                                                                                       \
    { "runner", "NAME", "Only runners that have had this name, or the one with this id" },                   \
        { "owner", "USER", "Only this user's" },                                                             \
        { "since", "TIME", "From a time such as 2026-03-17, 2026-03-17T09:30:00Z or 2h (ago)" },             \
    {                                                                                                        \
        "until", "TIME", "Up to, and not including, this time"                                               \
    }

static Api__AuditFilter *read_filter(const Cli *cli, GError **error)
{
    Api__AuditFilter *filter = message_new(cli->arena, &api__audit_filter__descriptor);
    filter->runner = cli_option(cli, "runner");
    filter->owner = cli_option(cli, "owner");
    if (!cli_time(cli, "since", &filter->since_us, error) ||
        !cli_time(cli, "until", &filter->until_us, error))
        return NULL;
    if (*cli_options(cli, "until") && filter->until_us <= filter->since_us) {
        error_set(error, ERR_INVALID, "--until must be later than %s", filter->since_us ? "--since" : "1970");
        return NULL;
    }
    return filter;
}

/* Returns the fields that only some kinds of event have, leaving out the empty ones. */
static json_t *details_of(const Api__AuditEvent *event)
{
    const struct {
        const char *key, *text;
        uint64_t number;
    } fields[] = {
        { "caller", event->caller },     { "method", event->method }, { "path", event->path },
        { "status", "", event->status }, { "secret", event->secret }, { "protocol", event->protocol },
        { "address", event->address },   { "port", "", event->port }, { "count", "", event->count },
        { "reason", event->reason },     { "pid", "", event->pid },   { "command", event->command },
        { "detail", event->detail },
    };
    json_t *object = json_object();
    for (size_t i = 0; i < G_N_ELEMENTS(fields); i++)
        if (*fields[i].text || fields[i].number)
            json_object_set_new(object, fields[i].key,
                                *fields[i].text ? json_string(fields[i].text)
                                                : json_integer((json_int_t)fields[i].number));
    return object;
}

static char *cell(const char *text)
{
    return *text ? text_printable(text, strlen(text)) : g_strdup("-");
}

json_t *describe_audit_event(const Api__AuditEvent *event)
{
    json_t *object = json_pack(
        "{so ss ss ss ss ss ss ss}", "time", json_time(event->time_us), "runner", event->runner, "runner_id",
        event->runner_id, "owner", event->owner, "kind", enum_word(&api__audit_kind__descriptor, event->kind),
        "verdict", event->denied ? "deny" : "allow", "target", event->target, "node", event->node);
    json_object_update_new(object, details_of(event));
    return object;
}

static void print_event(const Cli *cli, const char *region, const void *message)
{
    const Api__AuditEvent *event = message;
    json_t *object = describe_audit_event(event);
    g_autoptr(json_t) details = details_of(event);
    g_autofree char *line = NULL;
    if (*region) {
        json_object_set_new(object, "region", json_string(region));
        json_object_set_new(details, "region", json_string(region));
    }
    if (!cli->json) {
        g_autoptr(GString) pairs = g_string_new(NULL);
        const char *key = NULL;
        json_t *value = NULL;
        json_object_foreach (details, key, value) {
            g_autofree char *text = json_dumps(value, JSON_ENCODE_ANY);
            g_string_append_printf(pairs, "%s%s=%s", pairs->len ? " " : "", key,
                                   json_is_string(value) && !strpbrk(text, " \\") ? json_string_value(value)
                                                                                  : text);
        }
        g_autofree char *runner = cell(event->runner), *target = cell(event->target),
                        *rest = cell(pairs->str);
        line = g_strdup_printf(AUDIT_ROW, json_string_value(json_object_get(object, "time")), runner,
                               enum_word(&api__audit_kind__descriptor, event->kind),
                               event->denied ? "deny" : "allow", target, rest);
    }
    output_result(cli, object, line);
}

static gboolean read_kinds(const Cli *cli, Api__ReadAuditRequest *request, GError **error)
{
    char *const *words = cli_options(cli, "kind");
    request->kinds = arena_array(cli->arena, Api__AuditKind, g_strv_length((char **)words));
    for (; *words; words++) {
        int kind = enum_from_word(&api__audit_kind__descriptor, *words);
        if (kind <= 0)
            return fail(error, ERR_INVALID,
                        "--kind: \"%s\" is not one of connect, exec, dns, bridge, api and dropped", *words);
        request->kinds[request->n_kinds++] = kind;
    }
    return TRUE;
}

/* Regions are printed one after the other, except that one runner's history is sorted by time. */
static gboolean audit(Cli *cli, GError **error)
{
    Api__ReadAuditRequest request = API__READ_AUDIT_REQUEST__INIT;
    request.follow = cli_flag(cli, "follow");
    char **regions = (request.filter = read_filter(cli, error)) && read_kinds(cli, &request, error)
                         ? regions_to_read(cli, error)
                         : NULL;
    if (!regions)
        return FALSE;
    if (!cli->json)
        output_result(
            cli, NULL,
            arena_printf(cli->arena, AUDIT_ROW, "TIME", "RUNNER", "KIND", "VERDICT", "TARGET", "DETAILS"));
    RegionalStream stream = { .method = "ReadAudit",
                              .request = &request,
                              .follows = request.follow,
                              .sorts_by_time = *request.filter->runner != '\0',
                              .print = print_event };
    return regional_stream_print(cli, &stream, regions, error);
}

static json_t *describe_usage(const Api__Usage *sum, const Api__GetUsageRequest *request)
{
    return json_pack(
        "{ss* so* ss* ss* ss sI sI sI sI sI sI sI sf}", "region", *request->region ? request->region : NULL,
        "time", request->interval_ms ? json_time(sum->time_us) : NULL, "runner",
        request->by_owner ? NULL : sum->runner, "runner_id", request->by_owner ? NULL : sum->runner_id,
        "owner", sum->owner, "requests", (json_int_t)sum->requests, "sent_bytes", (json_int_t)sum->sent_bytes,
        "received_bytes", (json_int_t)sum->received_bytes, "input_tokens", (json_int_t)sum->input_tokens,
        "output_tokens", (json_int_t)sum->output_tokens, "tokens",
        (json_int_t)sum->input_tokens + (json_int_t)sum->output_tokens, "estimated_tokens",
        (json_int_t)sum->estimated_tokens, "cpu_seconds", (double)sum->cpu_us / G_USEC_PER_SEC);
}

static gboolean read_grouping(const Cli *cli, Api__GetUsageRequest *request, GError **error)
{
    for (char *const *by = cli_options(cli, "by"); *by; by++) {
        if (g_str_equal(*by, "owner") || g_str_equal(*by, "runner"))
            request->by_owner = g_str_equal(*by, "owner");
        else if (g_str_equal(*by, "hour") || g_str_equal(*by, "day"))
            request->interval_ms = (g_str_equal(*by, "day") ? 24ULL : 1ULL) * 3600 * 1000;
        else
            return fail(error, ERR_INVALID, "--by: \"%s\" is not one of runner, owner, hour and day", *by);
    }
    return TRUE;
}

/* Returns an array of GetUsageResponse. */
static GPtrArray *fetch_usage(const Cli *cli, const Api__GetUsageRequest *request, GError **error)
{
    g_autoptr(GPtrArray) responses = g_ptr_array_new();
    g_autoptr(RpcCall) call = rpc_open(cli->channel, "GetUsage", request, 0);
    for (void *response; (response = rpc_receive(call, cli->arena, error));)
        g_ptr_array_add(responses, response);
    return *error ? NULL : g_steal_pointer(&responses);
}

static gboolean add_usage(const Cli *cli, const Api__GetUsageRequest *request, Table *table, GError **error)
{
    Retry retry = { 0 };
    g_autoptr(GPtrArray) responses = NULL;
    do
        responses = fetch_usage(cli, request, error);
    while (client_retry(&retry, error));
    for (guint i = 0; responses && i < responses->len; i++) {
        const Api__GetUsageResponse *response = responses->pdata[i];
        for (size_t k = 0; k < response->n_sums; k++)
            table_add(table, describe_usage(response->sums[k], request));
    }
    return responses != NULL;
}

static gboolean usage(Cli *cli, GError **error)
{
    Api__GetUsageRequest request = API__GET_USAGE_REQUEST__INIT;
    char **regions = (request.filter = read_filter(cli, error)) && read_grouping(cli, &request, error)
                         ? regions_to_read(cli, error)
                         : NULL;
    if (!regions)
        return FALSE;
    g_autoptr(Table) table = table_new(
        cli, arena_printf(cli->arena,
                          "%s%s%sowner requests sent_bytes received_bytes input_tokens output_tokens "
                          "estimated_tokens cpu_seconds",
                          **regions ? "region " : "", request.interval_ms ? "time " : "",
                          request.by_owner ? "" : "runner "));
    for (; (request.region = *regions); regions++)
        if (!add_usage(cli, &request, table, error))
            return FALSE;
    return table_print(table);
}

const Command audit_commands[] = {
    { .name = "audit",
      .operands = "",
      .summary = "Print what runners have contacted and run, and what callers have done",
      .run = audit,
      .options =
          OPTIONS(FILTER_OPTIONS, REGIONS_OPTION,
                  { "kind", "KIND", "Only connect, exec, dns, bridge, api or dropped; may be repeated" },
                  { "follow", NULL, "Wait for more at the end", .letter = 'f' }) },
    { .name = "usage",
      .operands = "",
      .summary = "Print requests, bytes, model tokens and CPU time",
      .run = usage,
      .options =
          OPTIONS(FILTER_OPTIONS, REGIONS_OPTION,
                  { "by", "WHAT", "Sum by runner, the default, or owner; and by hour or day, in UTC" }) },
    { NULL },
};
