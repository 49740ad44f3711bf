/* `torpor top`, an overview of a region. Each section is fetched separately, so if the token may not read
 * one, the others are still shown. */
#include "cli/commands/fleet/top.h"

#include <unistd.h>

#include "cli/commands/fleet/screen.h"
#include "cli/commands/shared/describe.h"
#include "cli/shell/client.h"
#include "cli/shell/output.h"
#include "common/base/text.h"

#define REFRESH_MS 1000
#define CALL_TIMEOUT_MS 3000
#define DENIALS 10
#define DENIALS_SINCE_US (15 * G_TIME_SPAN_MINUTE)
/* The nodes get the rows that the other sections leave, but at least this many. */
#define LEAST_NODES 5

typedef struct {
    Cli *cli;
    Api__ReadAuditRequest audit;
    /* An array with the newest first, or a string that says why they cannot be read. */
    json_t *denials;
} Top;

static json_t *problem_of(const GError *error)
{
    return json_string(error->message);
}

static void take_denials(Top *top, const Api__ReadAuditResponse *response)
{
    for (size_t i = 0; i < response->n_events; i++) {
        json_array_insert_new(top->denials, 0, describe_audit_event(response->events[i]));
        json_array_remove(top->denials, DENIALS);
    }
    top->audit.cursor = response->cursor;
}

/* Returns FALSE after a failure that is worth a retry. */
static gboolean read_denials(Top *top)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(RpcCall) call = rpc_open(top->cli->channel, "ReadAudit", &top->audit, 0);
    for (gboolean goes_on = TRUE; goes_on;) {
        g_autoptr(Arena) arena = arena_new();
        const Api__ReadAuditResponse *response = rpc_receive(call, arena, &error);
        if ((goes_on = response != NULL))
            take_denials(top, response);
    }
    if (!error || error_is_transient(error) || error_is(error, ERR_EXHAUSTED))
        return !error;
    json_decref(top->denials);
    top->denials = problem_of(error);
    return TRUE;
}

static void follow_denials(void *top)
{
    while (!read_denials(top) && coro_sleep(REFRESH_MS))
        ;
}

/* The nodes that need attention come first. */
static json_t *fetch_nodes(const Cli *cli, Arena *arena)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(json_t) troubled = json_array();
    g_autoptr(json_t) others = json_array();
    Api__ListNodesRequest request = API__LIST_NODES_REQUEST__INIT;
    request.region = cli_option(cli, "region");
    request.page_size = 1000;
    do {
        const Api__ListNodesResponse *page =
            rpc_call(cli->channel, "ListNodes", &request, CALL_TIMEOUT_MS, arena, &error);
        if (!page)
            return problem_of(error);
        for (size_t i = 0; i < page->n_nodes; i++) {
            const Api__Node *node = page->nodes[i];
            json_array_append_new(
                node->state != API__NODE_STATE__NODE_STATE_READY || node->cordoned ? troubled : others,
                describe_node(node));
        }
        request.page_token = page->next_page_token;
    } while (*request.page_token);
    json_array_extend(troubled, others);
    return g_steal_pointer(&troubled);
}

static json_t *drains_of(json_t *nodes)
{
    json_t *drains = json_array(), *node = NULL;
    size_t index = 0;
    json_array_foreach (nodes, index, node) {
        json_t *drain = json_object_get(node, "drain");
        if (drain && !g_str_equal(json_string_value(json_object_get(drain, "state")), "drained"))
            json_array_append(drains, drain);
    }
    return drains;
}

static json_t *fetch(const Top *top, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    Api__GetOverviewRequest request = API__GET_OVERVIEW_REQUEST__INIT;
    request.region = cli_option(top->cli, "region");
    const Api__Overview *overview =
        rpc_call(top->cli->channel, "GetOverview", &request, CALL_TIMEOUT_MS, arena, error);
    if (!overview)
        return NULL;
    json_t *runners = json_object(), *rollouts = json_array(), *nodes = fetch_nodes(top->cli, arena);
    for (size_t i = 0; i < overview->n_counts; i++)
        json_object_set_new(runners, enum_word(&api__runner_state__descriptor, overview->counts[i]->state),
                            json_integer((json_int_t)overview->counts[i]->runners));
    for (size_t i = 0; i < overview->n_rollouts; i++)
        json_array_append_new(rollouts, describe_rollout(overview->rollouts[i]));
    return json_pack("{ss ss so so so so so sO}", "region", overview->region, "tenant", overview->tenant,
                     "time", json_time(g_get_real_time()), "runners", runners, "nodes", nodes, "drains",
                     drains_of(nodes), "rollouts", rollouts, "denials", top->denials);
}

/* ---- Drawing */

static const char *text_of(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

/* A table shows only top-level keys, so the nested values that it needs are copied up. */
static json_t *flatten(json_t *item)
{
    json_t *row = json_copy(item);
    const json_t *blocker = json_array_get(json_object_get(item, "blockers"), 0);
    if (blocker)
        json_object_set_new(row, "waits_for",
                            json_sprintf("%s: %s", text_of(blocker, "runner"), text_of(blocker, "reason")));
    json_object_update(row, json_object_get(item, "placed"));
    return row;
}

static void draw_part(GString *text, const char *title, json_t *items, const char *columns, size_t most)
{
    size_t count = json_array_size(items);
    g_autofree char *problem =
        json_is_string(items) ? text_printable(json_string_value(items), json_string_length(items)) : NULL;
    g_string_append_printf(text, "\n%s%s%s\n", title, count ? "" : ": ",
                           count     ? ""
                           : problem ? problem
                                     : "none");
    g_autoptr(Table) table = table_new(&(Cli){ 0 }, columns);
    for (size_t i = 0; i < MIN(count, most); i++)
        table_add(table, flatten(json_array_get(items, i)));
    if (count)
        table_format(table, text);
    if (count > most)
        g_string_append_printf(text, "and %zu more\n", count - most);
}

static size_t count_lines(const GString *text)
{
    size_t count = 0;
    for (const char *at = text->str; (at = strchr(at, '\n')); at++)
        count++;
    return count;
}

static char *draw(json_t *view, size_t rows)
{
    GString *text = g_string_new(NULL);
    g_autoptr(GString) rest = g_string_new(NULL);
    g_string_append_printf(text, "Region %s, tenant %s, at %.19sZ\n\nRunners:", text_of(view, "region"),
                           text_of(view, "tenant"), text_of(view, "time"));
    const char *state = NULL;
    json_t *count = NULL;
    json_object_foreach (json_object_get(view, "runners"), state, count)
        if (json_integer_value(count) ||
            g_strv_contains((const char *[]){ "running", "frozen", "hibernated", NULL }, state))
            g_string_append_printf(text, "  %" JSON_INTEGER_FORMAT " %s", json_integer_value(count), state);
    g_string_append_c(text, '\n');
    draw_part(rest, "Drains", json_object_get(view, "drains"),
              "node state moved hibernated remaining waits_for", rows / 5);
    draw_part(rest, "Rollouts", json_object_get(view, "rollouts"),
              "template code state swapped failed remaining", rows / 5);
    draw_part(rest, "Recent denials", json_object_get(view, "denials"), "time runner kind target reason",
              rows / 4);
    size_t taken = count_lines(text) + count_lines(rest) + 5;
    draw_part(text, "Nodes", json_object_get(view, "nodes"),
              "name state scheduling pool runners cpu memory_bytes",
              MAX(rows - MIN(rows, taken), LEAST_NODES));
    return g_string_free(g_string_append(text, rest->str), FALSE);
}

/* Redraws the view until the user quits. During an outage it shows the error above the last good view. */
static void watch(Top *top, json_t *first)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(json_t) view = first;
    top->audit.follow = TRUE;
    g_autoptr(Coro) follower = coro_start(follow_denials, top);
    screen_open();
    for (;;) {
        g_autofree char *text = draw(view, screen_rows());
        g_autofree char *problem = error ? text_printable(error->message, strlen(error->message)) : NULL;
        g_autofree char *frame = g_strconcat(problem ? problem : "", problem ? "\n" : "", text, NULL);
        screen_show(frame);
        g_clear_error(&error);
        if (!screen_wait(REFRESH_MS))
            break;
        json_t *newer = fetch(top, &error);
        if (newer) {
            json_decref(view);
            view = newer;
        }
    }
    screen_close();
}

gboolean top_command(Cli *cli, GError **error)
{
    Api__AuditFilter filter = API__AUDIT_FILTER__INIT;
    filter.since_us = g_get_real_time() - DENIALS_SINCE_US;
    Top top = { .cli = cli, .audit = API__READ_AUDIT_REQUEST__INIT, .denials = json_array() };
    top.audit.filter = &filter;
    top.audit.region = cli_option(cli, "region");
    top.audit.only_denied = TRUE;
    gboolean is_live = isatty(STDOUT_FILENO) && !cli->json && !cli_flag(cli, "once");
    Retry retry = { 0 };
    json_t *view = NULL;
    for (gboolean goes_on = client_connect(cli, error); goes_on; goes_on = client_retry(&retry, error)) {
        if (!is_live && json_is_array(top.denials))
            read_denials(&top);
        view = fetch(&top, error);
    }
    if (view && is_live) {
        watch(&top, view);
    } else if (view) {
        g_autofree char *text = draw(view, G_MAXINT);
        output_result(cli, view, g_strchomp(text));
    }
    json_decref(top.denials);
    return view != NULL;
}
