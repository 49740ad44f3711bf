#include "cli/shell/main.h"

#include <locale.h>
#include <signal.h>

#include "cli/shell/output.h"

typedef struct {
    const Command *const *groups;
    char **argv;
} Invocation;

static void run(void *arg)
{
    const Invocation *invocation = arg;
    static Cli cli;
    static GError *error;
    cli.arena = arena_new();
    /* Exit quietly when the reader has gone, as in `torpor log | head`. */
    signal(SIGPIPE, SIG_DFL);
    gboolean parsed = cli_parse(&cli, invocation->groups, invocation->argv, &error);
    if (parsed && cli_find_defaults(&cli, &error) && cli.command->run(&cli, &error)) {
        progress_end();
        loop_exit(cli.status);
    }
    if (error_is(error, ERR_PRECONDITION))
        output_report(error->message);
    else
        output_notice("%s", error->message);
    if (cli.command && cli.command->failure_status)
        loop_exit(cli.command->failure_status);
    loop_exit(parsed ? EXIT_FAILURE : EXIT_USAGE);
}

void cli_main(const Command *const *groups, char **argv)
{
    setlocale(LC_CTYPE, "C.UTF-8");
    loop_run(run, &(Invocation){ .groups = groups, .argv = argv });
    g_assert_not_reached();
}
