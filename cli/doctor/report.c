#include "cli/doctor/report.h"

#include <unistd.h>

#include "cli/shell/output.h"
#include "common/base/text.h"

struct Report {
    const Cli *cli;
    Table *table;
    GString *remedies;
    unsigned failures;
};

Report *report_new(const Cli *cli)
{
    Report *report = g_new(Report, 1);
    *report = (Report){ .cli = cli,
                        .table = table_new(cli, "check status detail"),
                        .remedies = g_string_new(NULL) };
    return report;
}

void report_free(Report *report)
{
    table_free(report->table);
    g_string_free(report->remedies, TRUE);
    g_free(report);
}

Arena *report_arena(const Report *report)
{
    return report->cli->arena;
}

static void add_finding(Report *report, const char *check, const char *label, const char *status,
                        const char *detail, const char *remedy)
{
    g_autofree char *whole =
        label && !strstr(detail, label) ? g_strconcat(label, ": ", detail, NULL) : g_strdup(detail);
    g_autofree char *shown = text_printable(whole, strlen(whole));
    g_autofree char *subject = label ? text_printable(label, strlen(label)) : NULL;
    table_add(report->table, json_pack("{ss ss* ss ss ss*}", "check", check, "subject", subject, "status",
                                       status, "detail", shown, "remedy", remedy));
    if (remedy && !strstr(report->remedies->str, remedy))
        g_string_append_printf(report->remedies, "\n%s: %s\n", check, remedy);
}

gboolean report_check(Report *report, const Check *check, const char *label, const void *subject)
{
    if (check->needs_root && geteuid() != 0) {
        add_finding(report, check->name, label, "skipped", "only root can check this",
                    "Run `sudo torpor doctor`.");
        return FALSE;
    }
    g_autoptr(GError) error = NULL;
    progress_begin("checking %s", check->name);
    const char *detail = check->probe(subject, report_arena(report), &error);
    progress_end();
    gboolean has_failed = error && error->domain != REPORT_WARNING;
    report->failures += has_failed;
    if (error)
        add_finding(report, check->name, label, has_failed ? "failed" : "warning", error->message,
                    check->remedy);
    else
        add_finding(report, check->name, label, "ok", detail, NULL);
    return !has_failed;
}

gboolean report_print(Report *report, GError **error)
{
    table_print(report->table);
    if (!report->cli->json)
        output_bytes(STDOUT_FILENO, report->remedies->str, report->remedies->len);
    return !report->failures || fail(error, ERR_PRECONDITION, "%u %s failed", report->failures,
                                     report->failures == 1 ? "check has" : "checks have");
}
