#include "cli/shell/command.h"

#include <stdio.h>

#include "common/base/text.h"

const Option cli_common_options[] = {
    { "config", "FILE", "The client's config; else $TORPOR_CONFIG, else ~/.config/torpor/client.yaml" },
    { "json", NULL, "Print one JSON object a line" },
    { NULL },
};

static size_t count_options(const Command *command)
{
    size_t count = 0;
    while (command->options && command->options[count].name)
        count++;
    return count;
}

static size_t option_index(const Cli *cli, const char *name)
{
    size_t index = 0;
    while (!g_str_equal(cli->command->options[index].name, name))
        index++;
    return index;
}

char *const *cli_options(const Cli *cli, const char *name)
{
    static char *const none[] = { NULL };
    GStrv values = cli->values[option_index(cli, name)];
    return values ? values : none;
}

char *cli_option(const Cli *cli, const char *name)
{
    char *last = "";
    for (char *const *value = cli_options(cli, name); *value; value++)
        last = *value;
    return last;
}

gboolean cli_flag(const Cli *cli, const char *name)
{
    return cli->flags[option_index(cli, name)];
}

gboolean cli_pair(const Cli *cli, const char *name, const char *text, char **key, char **value,
                  GError **error)
{
    char *equals = strchr(text, '=');
    if (!equals)
        return fail(error, ERR_INVALID, "--%s: \"%s\" is not %s", name, text,
                    cli->command->options[option_index(cli, name)].value);
    *key = arena_printf(cli->arena, "%.*s", (int)(equals - text), text);
    *value = equals + 1;
    return TRUE;
}

gboolean cli_number(const Cli *cli, const char *name, uint64_t least, uint64_t most, uint64_t *number,
                    GError **error)
{
    return !*cli_options(cli, name) ||
           g_ascii_string_to_unsigned(cli_option(cli, name), 10, least, most, number, error) ||
           fail_in(error, "--%s: ", name);
}

gboolean cli_duration(const Cli *cli, const char *name, uint64_t *ms, GError **error)
{
    return !*cli_options(cli, name) || duration_parse(cli_option(cli, name), ms, error) ||
           fail_in(error, "--%s: ", name);
}

gboolean cli_positive_duration(const Cli *cli, const char *name, uint64_t *ms, GError **error)
{
    return cli_duration(cli, name, ms, error) &&
           (!*cli_options(cli, name) || *ms || fail(error, ERR_INVALID, "--%s cannot be zero", name));
}

gboolean cli_time(const Cli *cli, const char *name, int64_t *time_us, GError **error)
{
    return !*cli_options(cli, name) || time_parse(cli_option(cli, name), g_get_real_time(), time_us, error) ||
           fail_in(error, "--%s: ", name);
}

static gboolean has_first_word(const Command *command, const char *word)
{
    size_t length = strcspn(command->name, " ");
    return strlen(word) == length && strncmp(command->name, word, length) == 0;
}

/* Lists the commands that start with `word`, or all commands if `word` is NULL. */
static char *list_commands(const Command *const *groups, const char *word, Arena *arena)
{
    char *list = "";
    for (; *groups; groups++) {
        for (const Command *command = *groups; command->name; command++)
            if (!word || has_first_word(command, word))
                list = arena_printf(arena, "%s  %-17s  %s\n", list, command->name, command->summary);
        if (!word)
            list = arena_printf(arena, "%s\n", list);
    }
    return list;
}

static G_GNUC_NORETURN void print_overview(const char *list, gboolean asked_for)
{
    fprintf(asked_for ? stdout : stderr,
            "Usage: torpor [--config FILE] [--json] COMMAND ...\n\n%s"
            "`torpor COMMAND --help` gives a command's operands and options.\n",
            list);
    loop_exit(asked_for ? EXIT_SUCCESS : EXIT_USAGE);
}

static gboolean is_help(const char *word)
{
    return word && g_strv_contains((const char *[]){ "help", "--help", "-h", NULL }, word);
}

static const Command *match_command(const Command *const *groups, char **words)
{
    for (; *groups; groups++) {
        for (const Command *command = *groups; command->name; command++) {
            const char *space = strchr(command->name, ' ');
            if (has_first_word(command, words[0]) && (!space || g_strcmp0(space + 1, words[1]) == 0))
                return command;
        }
    }
    return NULL;
}

/* Sets cli->command. Returns how many words its name has, or zero with an error. */
static size_t find_command(Cli *cli, const Command *const *groups, char **words, GError **error)
{
    if (!words[0] || is_help(words[0]))
        print_overview(list_commands(groups, NULL, cli->arena), words[0] != NULL);
    cli->command = match_command(groups, words);
    if (cli->command)
        return strchr(cli->command->name, ' ') ? 2 : 1;
    const char *subcommands = list_commands(groups, words[0], cli->arena);
    if (*subcommands && (!words[1] || is_help(words[1])))
        print_overview(arena_printf(cli->arena, "%s\n", subcommands), words[1] != NULL);
    return fail(error, ERR_INVALID, "there is no command \"%s%s%s\"; see torpor --help", words[0],
                *subcommands ? " " : "", *subcommands ? words[1] : "");
}

static GOptionContext *new_context(Cli *cli, const char *usage)
{
    const Option *config = &cli_common_options[0], *json = &cli_common_options[1];
    const GOptionEntry common[] = {
        { .long_name = config->name,
          .short_name = 0,
          .flags = 0,
          .arg = G_OPTION_ARG_FILENAME,
          .arg_data = &cli->config_path,
          .description = config->help,
          .arg_description = config->value },
        { .long_name = json->name,
          .short_name = 0,
          .flags = 0,
          .arg = G_OPTION_ARG_NONE,
          .arg_data = &cli->json,
          .description = json->help },
        { NULL },
    };
    GOptionContext *context = g_option_context_new(usage);
    g_option_context_add_main_entries(context, common, NULL);
    return context;
}

static void add_options(Cli *cli, GOptionContext *context)
{
    size_t count = count_options(cli->command);
    GOptionEntry *entries = arena_array(cli->arena, GOptionEntry, count + 1);
    cli->values = arena_array(cli->arena, GStrv, count);
    cli->flags = arena_array(cli->arena, gboolean, count);
    for (size_t i = 0; i < count; i++) {
        const Option *option = &cli->command->options[i];
        /* Values are parsed as file names, so that GLib does not convert them from the locale's encoding. */
        entries[i] = (GOptionEntry){ .long_name = option->name,
                                     .short_name = option->letter,
                                     .arg = option->value ? G_OPTION_ARG_FILENAME_ARRAY : G_OPTION_ARG_NONE,
                                     .arg_data = option->value ? (void *)&cli->values[i] : &cli->flags[i],
                                     .description = option->help,
                                     .arg_description = option->value };
    }
    g_option_context_add_main_entries(context, entries, NULL);
}

static gboolean refuse_empty_values(const Cli *cli, GError **error)
{
    if (cli->config_path && !*cli->config_path)
        return fail(error, ERR_INVALID, "--config is empty");
    for (size_t i = 0; i < count_options(cli->command); i++) {
        const Option *option = &cli->command->options[i];
        if (cli->values[i] && !option->may_be_empty &&
            g_strv_contains((const char *const *)cli->values[i], ""))
            return fail(error, ERR_INVALID, "--%s is empty: give it a value, or leave it out", option->name);
    }
    return TRUE;
}

/* `argv[0]` is skipped. Everything after "--" is an operand, whatever it looks like. */
static gboolean parse_arguments(Cli *cli, char **argv, GError **error)
{
    const Command *command = cli->command;
    g_autoptr(GOptionContext) context = new_context(cli, command->operands);
    g_option_context_set_summary(context, command->summary);
    add_options(cli, context);
    g_set_prgname(arena_printf(cli->arena, "torpor %s", command->name));

    int count = 1;
    while (argv[count] && !g_str_equal(argv[count], "--"))
        count++;
    char **literal = argv + count + (argv[count] != NULL);
    cli->operands = arena_array(cli->arena, char *, g_strv_length(argv));
    if (!g_option_context_parse(context, &count, &argv, error))
        return fail_in(error,
                       "%s (see --help; an operand that starts with a dash goes after --): ", command->name);
    for (int i = 1; i < count; i++)
        cli->operands[cli->operand_count++] = argv[i];
    while (*literal)
        cli->operands[cli->operand_count++] = *literal++;
    return (cli->operand_count >= command->least && cli->operand_count <= command->most) ||
           fail(error, ERR_INVALID, "too %s operands; usage: torpor %s [OPTION...] %s",
                cli->operand_count < command->least ? "few" : "many", command->name, command->operands);
}

/* Takes the options that come before the command out of `argv`. */
static gboolean parse_leading(Cli *cli, char **argv, GError **error)
{
    int argc = (int)g_strv_length(argv);
    g_autoptr(GOptionContext) leading = new_context(cli, "");
    g_option_context_set_strict_posix(leading, TRUE);
    g_option_context_set_help_enabled(leading, FALSE);
    g_option_context_set_ignore_unknown_options(leading, TRUE);
    if (!g_option_context_parse(leading, &argc, &argv, error))
        return FALSE;
    argv[argc] = NULL;
    return TRUE;
}

gboolean cli_names_command(const Command *const *groups, char **argv)
{
    Cli cli = { 0 };
    g_autofree char **words = g_memdup2(argv, (g_strv_length(argv) + 1) * sizeof *argv);
    g_autoptr(GError) ignored = NULL;
    gboolean is_named =
        *words && parse_leading(&cli, words, &ignored) && words[1] && match_command(groups, words + 1);
    g_free(cli.config_path);
    return is_named;
}

gboolean cli_parse(Cli *cli, const Command *const *groups, char **argv, GError **error)
{
    if (!parse_leading(cli, argv, error))
        return FALSE;
    if (g_strcmp0(argv[1], "--version") == 0) {
        puts("torpor " TORPOR_VERSION);
        loop_exit(EXIT_SUCCESS);
    }
    size_t words = find_command(cli, groups, argv + 1, error);
    return words && parse_arguments(cli, argv + words, error) && refuse_empty_values(cli, error);
}

gboolean cli_find_defaults(Cli *cli, GError **error)
{
    for (size_t i = 0; i < count_options(cli->command); i++) {
        const Option *option = &cli->command->options[i];
        if (!option->find_default || cli->values[i])
            continue;
        char *value = option->find_default(cli, error);
        if (!value)
            return FALSE;
        cli->values[i] = arena_array(cli->arena, char *, 2);
        cli->values[i][0] = value;
    }
    return TRUE;
}

gboolean cli_id(const char *text, const char *what, uint64_t *id, GError **error)
{
    g_autofree char *shown = text_excerpt(text);
    return g_ascii_string_to_unsigned(text, 10, 1, INT64_MAX, id, NULL) ||
           fail(error, ERR_INVALID, "\"%s\" is not the id of a %s, which is a number from `torpor %s list`",
                shown, what, what);
}
