#include "cli/shell/manual.h"

#include "cli/shell/client.h"

static const char opening[] =
    ".TH TORPOR 1 \"\" \"Torpor " TORPOR_VERSION "\" \"User Commands\"\n"
    ".SH NAME\n"
    "torpor \\- run sandboxed workstations for AI agents\n"
    ".SH SYNOPSIS\n"
    ".B torpor\n"
    "[\\fIOPTION\\fR...] \\fICOMMAND\\fR [\\fIOPTION\\fR...] [\\fIOPERAND\\fR...]\n"
    ".SH DESCRIPTION\n"
    "Each agent gets a runner: a sandboxed Linux workstation with a durable inbox and a log.\n"
    "An idle runner hibernates, and the next message wakes it on any node.\n"
    "A command returns when its work is done.\n"
    ".SH OPTIONS\n";

static const char closing[] =
    ".SH EXIT STATUS\n"
    "0 on success, 1 on failure, and 2 for a wrong command line, unless a command says otherwise.\n"
    ".SH FILES\n"
    ".TP\n.I /etc/torpor/\n"
    "The configs and keys of this host.\n"
    ".TP\n.I " LOCAL_DEFAULT_DIR "/\n"
    "The cluster of \\fBtorpor local up\\fR.\n"
    ".TP\n.I /usr/share/doc/torpor/\n"
    "The full manual.\n"
    ".SH SEE ALSO\n"
    ".BR torpor\\-node (8),\n"
    ".BR torpor\\-scheduler (8)\n";

/* `font` is R, B or I. The font escape also keeps roff from reading a leading dot as a request. */
static void append_text(GString *page, char font, const char *text)
{
    g_string_append_printf(page, "\\f%c", font);
    for (const char *at = text; *at; at++) {
        static const char special[] = "\\-'`~^";
        static const char *const escapes[] = { "\\e", "\\-", "\\(aq", "\\(ga", "\\(ti", "\\(ha" };
        const char *found = strchr(special, *at);
        if (found)
            g_string_append(page, escapes[found - special]);
        else
            g_string_append_c(page, *at);
    }
    g_string_append(page, "\\fR");
}

static void append_options(GString *page, const Option *options)
{
    for (const Option *option = options; option && option->name; option++) {
        g_autofree char *flag = g_strconcat("--", option->name, NULL);
        g_string_append(page, ".TP\n");
        if (option->letter)
            g_string_append_printf(page, "\\fB\\-%c\\fR, ", option->letter);
        append_text(page, 'B', flag);
        if (option->value)
            append_text(g_string_append_c(page, ' '), 'I', option->value);
        append_text(g_string_append_c(page, '\n'), 'R', option->help);
        g_string_append(page, ".\n");
    }
}

static void append_command(GString *page, const Command *command)
{
    append_text(g_string_append(page, ".TP\n\\fBtorpor\\fR "), 'B', command->name);
    append_text(g_string_append_c(page, ' '), 'I', command->operands);
    append_text(g_string_append_c(page, '\n'), 'R', command->summary);
    g_string_append(page, ".\n");
    if (command->failure_status)
        g_string_append_printf(page, "If Torpor fails, the exit status is %d.\n", command->failure_status);
    if (command->options) {
        append_options(g_string_append(page, ".RS\n"), command->options);
        g_string_append(page, ".RE\n");
    }
}

char *manual_format(const Command *const *groups)
{
    GString *page = g_string_new(opening);
    append_options(page, cli_common_options);
    g_string_append(page, ".SH COMMANDS\n");
    for (; *groups; groups++)
        for (const Command *command = *groups; command->name; command++)
            append_command(page, command);
    return g_string_free(g_string_append(page, closing), FALSE);
}
